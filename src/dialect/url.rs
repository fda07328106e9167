//! What the dialects share in reading a database's URL.

use percent_encoding::percent_decode_str;
use url::Url;

/// The value of the first parameter that has one of these lower-case names, in any case.
pub(super) fn parameter(url: &Url, names: &[&str]) -> Option<String> {
    let mut pairs = url.query()?.split('&').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(name, _)| names.contains(&&*name.to_ascii_lowercase()))?;
    Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
}

/// Whether traffic to `host` stays on this machine.
pub(super) fn is_local(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || host.starts_with('/')
        || address.is_ok_and(|address| address.is_loopback())
}
