//! TLS and SASL listeners.
