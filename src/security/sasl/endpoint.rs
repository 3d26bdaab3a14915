//! Gets tokens with OAuth's client credentials grant (RFC 6749, section 4.4).

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, USER_AGENT};
use hyper::{Request, Response, StatusCode};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::Token;
use super::jwt::Dates;
use crate::config::{OAuthConfig, Secret, TokenEndpoint};
use crate::security::error::excerpt;
use crate::security::http::Http;
use crate::security::{SecurityError, SecurityErrorKind};

/// For a token that neither the reply nor its own claims give an end.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

const FIX_CLIENT: &str = "Check the client id, the secret and the scope. If the id or the secret has special characters, try sasl.oauthbearer.header.urlencode=true.";

pub(super) struct Endpoint {
    url: TokenEndpoint,
    http: Http,
    /// The id and the secret, in base64.
    basic: Secret,
    /// The forms in which a reply could quote the secret.
    secrets: [Secret; 3],
    form: Bytes,
}

impl Endpoint {
    pub fn new(
        url: &TokenEndpoint,
        config: &OAuthConfig,
        http: Http,
    ) -> Result<Self, SecurityError> {
        let (user, password) = url.login.clone().unzip();
        let id = config.client_id.clone().map(Secret::new).or(user);
        let (Some(id), Some(secret)) = (id, config.client_secret.clone().or(password)) else {
            return Err(SecurityError::settings(
                "a token endpoint needs sasl.oauthbearer.client.credentials.client.id and \
                 .client.secret, or clientId and clientSecret in sasl.jaas.config; \
                 any other grant needs a token provider",
            ));
        };
        if url.url.scheme() == "https" {
            http.tls()?;
        }
        let encode =
            |it: &Secret| Secret::new(String::from_iter(byte_serialize(it.expose().as_bytes())));
        let (id, sent) = if config.header_urlencode {
            (encode(&id), encode(&secret))
        } else {
            (id, secret.clone())
        };
        let login = Secret::new(format!("{}:{}", id.expose(), sent.expose()));
        let basic = Secret::new(BASE64_STANDARD.encode(login.expose()));
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(config.scope.iter().map(|scope| ("scope", scope)));
        Ok(Self {
            url: url.clone(),
            http,
            secrets: [basic.clone(), encode(&secret), secret],
            basic,
            form: form.finish().into(),
        })
    }

    pub fn name(&self) -> String {
        format!("the token endpoint {}", self.url)
    }

    pub async fn token(&self) -> Result<Token, SecurityError> {
        let request = Request::post(self.url.url.as_str())
            .header(ACCEPT, "application/json")
            .header(AUTHORIZATION, format!("Basic {}", self.basic.expose()))
            .header(CACHE_CONTROL, "no-cache")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(USER_AGENT, super::USER_AGENT)
            .body(self.form.clone());
        let request = request.map_err(|error| self.failed(format!("has a bad URL: {error}")))?;
        let response = self.http.send(request).await;
        self.read(&response.map_err(|error| self.failed(format!("failed: {error}")))?)
    }

    fn read(&self, response: &Response<Bytes>) -> Result<Token, SecurityError> {
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        match response.status() {
            status if status.is_success() => {}
            status if status.is_redirection() => {
                return Err(self.failed(format!(
                    "redirects ({status}), and a request with a secret is never sent on: \
                     set the URL that it leads to"
                )));
            }
            // Asking again with the same secret could get the client locked out.
            status @ (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) => {
                let reason = self.reason(&reply);
                let message = format!("{} refuses this client ({status}){reason}", self.name());
                return Err(SecurityError::rejected(message).advise(FIX_CLIENT));
            }
            status => return Err(self.failed(format!("answered {status}{}", self.reason(&reply)))),
        }
        // Java's client takes an id_token too.
        let token = (reply["access_token"]
            .as_str()
            .or(reply["id_token"].as_str()))
        .ok_or_else(|| self.failed("gave no JSON with an access_token".into()))?;
        // Some providers write the number as a string.
        let seconds = &reply["expires_in"];
        let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
        let stated = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let claimed = || {
            let expiry = Dates::of(token)?.expiry?;
            Some(expiry.duration_since(SystemTime::now()).unwrap_or_default())
        };
        Ok(Token::new(token).expires_in(stated.or_else(claimed).unwrap_or(ASSUMED_LIFETIME)))
    }

    /// The fields of RFC 6749, section 5.2, each after a colon.
    fn reason(&self, reply: &Value) -> String {
        let fields = ["error", "error_description"].map(|field| reply[field].as_str());
        let reason = String::from_iter(fields.into_iter().flatten().flat_map(|it| [": ", it]));
        excerpt(&super::hide(&reason, &self.secrets, "[secret]"))
    }

    fn failed(&self, fault: String) -> SecurityError {
        let message = format!("{} {fault}", self.name());
        SecurityError::new(SecurityErrorKind::Token, message)
    }
}
