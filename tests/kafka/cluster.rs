//! Staying connected while brokers die, restart and move.
