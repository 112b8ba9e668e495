//! Which servers a plugin may reach.

use http::Uri;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scheme {
    Https,
    Http,
    /// In an entry, any bytes. Of a server, that the guest has not said what it will send.
    Tcp,
}

/// `[https://|http://|tcp://]HOST[:PORT]`, where the host may start with `*.`, or be `*` for any
/// public one. By default HTTPS, on its usual port.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowedHost {
    pub(crate) scheme: Scheme,
    /// In lower case, and an IPv6 address without its brackets.
    pub(crate) host: String,
    /// Zero for any.
    pub(crate) port: u16,
}

/// On what terms a server may be reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Permission {
    /// The entry's.
    pub(crate) scheme: Scheme,
    pub(crate) is_public_only: bool,
}

const ANY_PUBLIC: &str = "*";

impl AllowedHost {
    /// The server that a URL names. One with a user name is refused, since people misread those.
    pub(crate) fn of(url: &Uri) -> Option<Self> {
        let authority = url
            .authority()
            .filter(|authority| !authority.as_str().contains('@'))?;
        let scheme = match url.scheme_str()? {
            "https" => Scheme::Https,
            "http" => Scheme::Http,
            "tcp" => Scheme::Tcp,
            _ => return None,
        };
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" => scheme.usual_port()?,
            ":*" if scheme == Scheme::Tcp => 0,
            port => port
                .strip_prefix(':')?
                .parse()
                .ok()
                .filter(|port| *port > 0 || scheme != Scheme::Tcp)?,
        };
        let host = authority
            .host()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        Some(Self { scheme, host, port })
    }

    /// The server that a guest connects to. None if the host is neither a name nor an address.
    pub(crate) fn of_connection(host: &str, port: u16) -> Option<Self> {
        let host = host.strip_suffix('.').unwrap_or(host);
        let is_valid =
            host.len() <= 253 && port > 0 && (is_name(host) || host.parse::<IpAddr>().is_ok());
        is_valid.then(|| Self {
            scheme: Scheme::Tcp,
            host: host.to_ascii_lowercase(),
            port,
        })
    }

    /// The entry that a user would write for this server.
    pub(crate) fn usual_entry(&self) -> Self {
        let scheme = match (self.scheme, self.port) {
            (Scheme::Tcp, 443) => Scheme::Https,
            (Scheme::Tcp, 80) => Scheme::Http,
            (scheme, _) => scheme,
        };
        Self {
            scheme,
            ..self.clone()
        }
    }

    /// The widest that any of these entries gives.
    pub(crate) fn permission(&self, entries: &[Self]) -> Option<Permission> {
        let permissions = entries
            .iter()
            .filter(|entry| entry.covers(self))
            .map(|entry| Permission {
                scheme: entry.scheme,
                is_public_only: entry.host == ANY_PUBLIC,
            });
        permissions.min_by_key(|one| (one.is_public_only, one.scheme == Scheme::Https))
    }

    /// Whether this entry allows nothing that the other does not.
    pub fn is_within(&self, other: &Self) -> bool {
        // `*` is for public addresses alone, and any other entry may lead to a private one.
        let parent = other
            .host
            .strip_prefix('*')
            .filter(|parent| !parent.is_empty());
        let is_below =
            parent.is_some_and(|parent| self.host.ends_with(parent) && self.address().is_none());
        (self.host == other.host || is_below)
            && (self.port == other.port || (other.scheme, other.port) == (Scheme::Tcp, 0))
            && (self.scheme == other.scheme || other.scheme == Scheme::Tcp)
    }

    fn covers(&self, server: &Self) -> bool {
        let is_named = match self.host.strip_prefix('*') {
            None => self.host == server.host,
            Some("") => is_name(&server.host) || server.address().is_some(),
            Some(parent) => {
                server.host.ends_with(parent) && is_name(&server.host) && server.address().is_none()
            }
        };
        is_named
            && (self.port == server.port || (self.scheme, self.port) == (Scheme::Tcp, 0))
            && (self.scheme == server.scheme || [self.scheme, server.scheme].contains(&Scheme::Tcp))
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// The host as a URL has it.
    pub(crate) fn bracketed_host(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]", self.host)
        } else {
            self.host.clone()
        }
    }
}

impl Scheme {
    fn usual_port(self) -> Option<u16> {
        match self {
            Self::Https => Some(443),
            Self::Http => Some(80),
            Self::Tcp => None,
        }
    }
}

fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    text.split('.').all(is_label)
}

impl FromStr for AllowedHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = if text.contains("://") {
            text.to_owned()
        } else {
            format!("https://{text}")
        };
        let url = url
            .parse::<Uri>()
            .ok()
            .filter(|url| url.path() == "/" && url.query().is_none());
        let is_valid = |server: &Self| {
            server.address().is_some()
                || server.host == ANY_PUBLIC
                || is_name(server.host.strip_prefix("*.").unwrap_or(&server.host))
        };
        url.as_ref()
            .and_then(Self::of)
            .filter(is_valid)
            .ok_or_else(|| {
                format!(
                    "{text:?} is not a host such as api.example.com, \"*.example.com\", \
                 http://billing.shop:8080 or tcp://db.shop:5432, with no path"
                )
            })
    }
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::Https => "https",
            Scheme::Http => "http",
            Scheme::Tcp => "tcp",
        };
        write!(f, "{scheme}://{}", self.bracketed_host())?;
        match self.port {
            0 if self.scheme == Scheme::Tcp => f.write_str(":*"),
            port if Some(port) == self.scheme.usual_port() => Ok(()),
            port => write!(f, ":{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(entry: &str, url: &str) -> bool {
        let entry: AllowedHost = entry.parse().unwrap();
        assert_eq!(entry.to_string().parse(), Ok(entry.clone()));
        AllowedHost::of(&url.parse().unwrap()).is_some_and(|server| entry.covers(&server))
    }

    #[test]
    fn an_entry_covers_one_scheme_host_and_port() {
        assert!(covers("API.example.com", "https://api.Example.com:443/x?y"));
        assert!(covers("http://[::1]:8080/", "http://[::1]:8080/x"));
        let others = [
            "http://a.test:443",
            "https://a.test:444",
            "https://a.test:99999",
            "https://b.a.test",
            "https://a.test@b.test",
            "https://u@a.test",
        ];
        others
            .iter()
            .for_each(|url| assert!(!covers("a.test", url), "{url}"));
    }

    #[test]
    fn a_star_stands_for_whole_labels_below_a_name() {
        assert!(covers("*.a.test", "https://x.y.a.test"));
        ["https://a.test", "https://xa.test", "https://.a.test"]
            .iter()
            .for_each(|url| assert!(!covers("*.a.test", url), "{url}"));
        assert!(!covers("*.0.1", "https://127.0.0.1"));
    }

    #[test]
    fn a_connection_gets_the_widest_terms_of_the_entries_for_its_name_and_port() {
        let entries = [
            "a.test",
            "b.test",
            "tcp://b.test:443",
            "*",
            "tcp://*.db.test:*",
        ]
        .map(|entry| entry.parse().unwrap());
        let terms = |host, port| {
            let permission = AllowedHost::of_connection(host, port)?.permission(&entries)?;
            Some((permission.scheme, permission.is_public_only))
        };
        assert_eq!(terms("A.test.", 443), Some((Scheme::Https, false)));
        assert_eq!(terms("b.test", 443), Some((Scheme::Tcp, false)));
        assert_eq!(terms("c.test", 443), Some((Scheme::Https, true)));
        assert_eq!(terms("x.db.test", 5432), Some((Scheme::Tcp, false)));
        assert_eq!(
            [
                terms("a.test", 80),
                terms("*", 443),
                terms("a.test\r\nb", 443)
            ],
            [None; 3]
        );
        assert!(covers("tcp://a.test:80", "http://a.test") && !covers("*", "http://a.test:443"));
    }

    #[test]
    fn an_entry_that_would_mislead_is_refused() {
        for entry in [
            "",
            "tcp://a.test",
            "tcp://a.test:0",
            "a.test:*",
            "a.*.test",
            "*a.test",
            "a.test/path",
            "ftp://a.test",
            "u@a.test",
            "a.test:x",
        ] {
            assert!(entry.parse::<AllowedHost>().is_err(), "{entry}");
        }
    }
}
