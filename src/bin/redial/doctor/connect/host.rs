//! Host names as workers and Compose files spell them.

use std::net::Ipv6Addr;

pub fn is_host(text: &str) -> bool {
    let host = normal_host(text);
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    host.parse::<Ipv6Addr>().is_ok() || (!host.is_empty() && host.chars().all(in_name))
}

pub fn normal_host(host: &str) -> String {
    let bare = host.trim_start_matches('[').trim_end_matches([']', '.']);
    bare.to_ascii_lowercase()
}
