//! Writes records.
