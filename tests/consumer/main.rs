//! The consumer against the test kit: in virtual time, but for the command.

mod command;
mod commits;
mod damage;
mod excess;
mod faults;
mod groups;
mod incremental;
mod paths;
mod reading;
mod replaced;
mod replicas;
mod replies;
mod starts;
mod static_members;
mod streams;
mod support;
mod workers;
