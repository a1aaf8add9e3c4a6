//! Choosing a proxy from the environment, by curl's rules.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::http::Uri;

/// The variable that names the proxy for `url`, and its value. `variable` gives the value of one that is not empty.
pub fn proxy_for(
    url: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<(&'static str, String)> {
    let first_set =
        |names: &[&'static str]| names.iter().find_map(|&name| Some((name, variable(name)?)));
    let exceptions = first_set(&["no_proxy", "NO_PROXY"]);
    if exceptions.is_some_and(|(_, list)| is_listed(host_of(url), &list)) {
        return None;
    }
    // `HTTP_PROXY` does not count, since a CGI server sets it from a request's header.
    let of_scheme: &[_] = if url.scheme_str() == Some("https") {
        &["https_proxy", "HTTPS_PROXY"]
    } else {
        &["http_proxy"]
    };
    first_set(of_scheme).or_else(|| first_set(&["all_proxy", "ALL_PROXY"]))
}

pub fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// A name covers its subdomains, and an address may be a range.
fn is_listed(host: &str, list: &str) -> bool {
    let dotted = |name: &str| format!(".{}", name.trim_matches('.').to_ascii_lowercase());
    let covers = |entry: &str| match host.parse::<IpAddr>() {
        Ok(address) => {
            entry.parse() == Ok(address)
                || entry
                    .parse()
                    .is_ok_and(|range: IpNet| range.contains(&address))
        }
        Err(_) => dotted(host).ends_with(&dotted(entry)),
    };
    list == "*" || list.split([',', ' ', '\t']).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_for_its_scheme_and_for_hosts_that_are_not_excepted() {
        for (url, environment, chosen) in [
            ("http://a", "HTTPS_PROXY=p HTTP_PROXY=p", None),
            ("http://a", "http_proxy=p ALL_PROXY=p", Some("http_proxy")),
            ("http://a", "https_proxy=p ALL_PROXY=p", Some("ALL_PROXY")),
            (
                "https://a",
                "http_proxy=p HTTPS_PROXY=p all_proxy=p",
                Some("HTTPS_PROXY"),
            ),
            ("http://b.A.com.", "http_proxy=p NO_PROXY=x,,a.com", None),
            ("http://a.com:80", "http_proxy=p no_proxy=.a.com", None),
            (
                "http://ba.com",
                "http_proxy=p no_proxy=a.com,",
                Some("http_proxy"),
            ),
            (
                "http://a.com",
                "http_proxy=p no_proxy=x NO_PROXY=*",
                Some("http_proxy"),
            ),
            ("http://10.1.2.3", "http_proxy=p no_proxy=10.0.0.0/8", None),
            (
                "http://10.1.2.3",
                "http_proxy=p no_proxy=2.3,10.2.0.0/16",
                Some("http_proxy"),
            ),
            ("http://[::1]:80", "http_proxy=p no_proxy=::1", None),
        ] {
            let variable = |name: &str| {
                environment
                    .split(' ')
                    .find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            let found = proxy_for(&url.parse().unwrap(), variable);
            assert_eq!(found.map(|(name, _)| name), chosen, "{url} {environment}");
        }
    }
}
