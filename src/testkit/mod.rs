//! Fake DNS, fake brokers and dead addresses.
