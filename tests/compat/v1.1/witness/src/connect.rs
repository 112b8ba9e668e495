//! One HTTP request over TLS, to the port and with the certificate that the environment gives.

use crate::bindings::kopje::plugin::network::{Connection, Tls, wait};
use crate::bindings::kopje::plugin::types::Error;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn tls(verifies: bool) -> Tls {
    let tls = Tls::new("another.example");
    if verifies {
        tls.trust(&variable("CERTIFICATE"));
        tls.trust_system();
        tls.skip_name_check();
    } else {
        tls.skip_verification();
    }
    tls.identify(&variable("CERTIFICATE"), &variable("KEY"));
    tls.protocol("http/1.1");
    tls
}

/// The body of the answer, and whether the handshake showed a version and a certificate.
pub(crate) fn fetch(verifies: bool) -> Result<String, Error> {
    let connection = Connection::new("127.0.0.1", variable("PORT").parse().unwrap_or_default());
    let establish = || {
        while !connection.is_established()? {
            wait(&[], &[&connection], false, Some(1000))?;
        }
        Ok::<_, Error>(())
    };
    establish()?;
    connection.start_tls(tls(verifies));
    establish()?;
    let is_secured =
        connection.tls_details().is_some_and(|text| text.contains("TLS")) && connection.peer_certificate().is_some();
    connection.write(b"GET / HTTP/1.1\r\n\r\n")?;
    connection.end_writing();
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\nhello") {
        match connection.read(64)? {
            Some(bytes) if bytes.is_empty() => return Ok("cut".into()),
            Some(bytes) => answer.extend(bytes),
            None => drop(wait(&[&connection], &[], false, None)?),
        }
    }
    Ok(format!("hello {is_secured}"))
}
