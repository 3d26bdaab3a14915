//! Reaching a broker past dead addresses.
