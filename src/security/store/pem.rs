//! PEM, also as it looks after being squeezed onto one line of a setting.
//!
//! rustls's reader needs the line breaks, and skips encrypted keys without a word.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use zeroize::Zeroizing;

use super::{Contents, Fault, StoredKey};

const DASHES: &str = "-----";
const BEGIN: &str = "-----BEGIN ";

pub(super) fn parse(text: &str) -> Result<Contents, Fault> {
    if text.trim().is_empty() {
        return Err(Fault::Empty);
    }
    if !text.contains(BEGIN) {
        return Err(Fault::UnknownFormat);
    }
    let mut contents = Contents::default();
    for (index, section) in text.split(BEGIN).skip(1).enumerate() {
        read_section(section, &mut contents)
            .map_err(|fault| Fault::Damaged(format!("PEM section {} {fault}", index + 1)))?;
    }
    Ok(contents)
}

/// Reads what lies between one `-----BEGIN ` and the next.
fn read_section(section: &str, contents: &mut Contents) -> Result<(), &'static str> {
    const UNENDED: &str = "has no END line";
    let (label, rest) = section.split_once(DASHES).ok_or(UNENDED)?;
    let end = format!("-----END {label}-----");
    let (body, after) = rest.split_once(&end).ok_or(UNENDED)?;
    let last_line = after.rsplit('\n').next().unwrap_or_default();
    if !last_line.is_empty() && BEGIN.starts_with(last_line) {
        return Err("is followed by half a BEGIN line");
    }

    let key = match label {
        "CERTIFICATE" | "X509 CERTIFICATE" => {
            contents.certificates.push(decode(body)?.into());
            return Ok(());
        }
        _ if body.contains("Proc-Type:") => StoredKey::Traditional,
        "ENCRYPTED PRIVATE KEY" => StoredKey::Pkcs8(decode(body)?),
        "PRIVATE KEY" => StoredKey::Plain(PrivateKeyDer::Pkcs8(decode(body)?.into())),
        "RSA PRIVATE KEY" => StoredKey::Plain(PrivateKeyDer::Pkcs1(decode(body)?.into())),
        "EC PRIVATE KEY" => StoredKey::Plain(PrivateKeyDer::Sec1(decode(body)?.into())),
        _ => return Ok(()),
    };
    contents.keys.push(key);
    Ok(())
}

/// Skips white space, and the `\n` that an environment variable leaves in place of a line break.
fn decode(body: &str) -> Result<Vec<u8>, &'static str> {
    let mut base64 = Zeroizing::new(String::with_capacity(body.len()));
    let mut previous = ' ';
    for c in body.chars() {
        let is_escape = c == '\\' || (previous == '\\' && matches!(c, 'n' | 'r'));
        if !is_escape && !c.is_whitespace() {
            base64.push(c);
        }
        previous = c;
    }
    (BASE64_STANDARD.decode(&*base64)).map_err(|_| "is not valid base64")
}
