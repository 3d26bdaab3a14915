//! The doctor, against listeners that are set up wrongly.
