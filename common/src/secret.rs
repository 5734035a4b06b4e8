//! Values that must not appear in a log, a metric or an error message.

use std::fmt;

use parking_lot::RwLock;
use url::Url;

/// Shorter text is not redacted, because it could occur in any message.
const MIN_SECRET_BYTES: usize = 8;
/// The minimum length at which a path segment, query value or password is redacted on its own.
const MIN_API_KEY_BYTES: usize = 12;
const PLACEHOLDER: &str = "[secret]";

/// The text to redact, longest first, so that a whole URL is replaced before any of its components.
static REGISTERED_SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// A token, or a URL that may contain a password or an API key.
///
/// Libraries quote such URLs in their errors, so [`crate::Error::new`] redacts every `Secret` of the process.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text` and registers it for [`redact`]. For a URL, this also registers its sensitive components.
    pub fn new(text: String) -> Self {
        let mut secrets = vec![text.clone()];
        if let Ok(url) = Url::parse(&text) {
            secrets.extend(list_sensitive_components(&url));
        }
        let mut registered = REGISTERED_SECRETS.write();
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES && !registered.contains(secret));
        registered.extend(secrets);
        registered.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(text)
    }

    /// Returns the secret text. The caller must not log it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PLACEHOLDER)
    }
}

fn list_sensitive_components(url: &Url) -> Vec<String> {
    let mut components = Vec::new();
    if let Some(password) = url.password() {
        components.push(format!("{}:{password}@", url.username()));
    }
    components.push(url.path().to_owned());
    components.push(url.query().unwrap_or_default().to_owned());
    // A provider's API key is one long component of the URL, which the provider's errors may quote alone.
    let path_segments = url.path().split('/').map(String::from);
    let query_values = url.query_pairs().map(|(_name, value)| value.into_owned());
    let possible_keys = path_segments.chain(query_values).chain(url.password().map(String::from));
    components.extend(possible_keys.filter(|key| key.len() >= MIN_API_KEY_BYTES));
    components
}

/// Replaces every registered [`Secret`] in `text` with `[secret]`.
pub fn redact(mut text: String) -> String {
    for secret in REGISTERED_SECRETS.read().iter() {
        if text.contains(secret) {
            text = text.replace(secret, PLACEHOLDER);
        }
    }
    text
}
