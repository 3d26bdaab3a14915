//! Says why a client cannot connect.
