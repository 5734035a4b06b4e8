//! The web console: one self-contained page, concatenated from the files in `scheduler/console`.

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use blockx_common::span::BUNDLE_SIZE;
use include_dir::{Dir, include_dir};

static CONSOLE_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Returns the console's page with `status`.
///
/// The page contains no data, so a browser without the token receives it too, with status 401, and shows the sign-in
/// form.
pub fn render_page(status: StatusCode) -> Response {
    let nonce = blockx_common::generate_random_id();
    let style = format!("<style nonce=\"{nonce}\">{}</style>", concatenate_files("css"));
    let script = format!("<script nonce=\"{nonce}\" type=\"module\">{}</script>", build_script());
    let html = concatenate_files("html").replace("<!--style-->", &style).replace("<!--script-->", &script);
    let security_policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, security_policy),
        (header::CACHE_CONTROL, "no-store".into()),
        (header::WWW_AUTHENTICATE, "Bearer".into()),
    ];
    (status, headers, Html(html)).into_response()
}

/// Returns the constants that the console shares with Rust, followed by its JavaScript files.
fn build_script() -> String {
    format!("const BUNDLE_SIZE = {BUNDLE_SIZE};\n{}", concatenate_files("js"))
}

/// Concatenates the console's files that have `extension`, in name order.
fn concatenate_files(extension: &str) -> String {
    let mut files: Vec<_> =
        CONSOLE_FILES.files().filter(|file| file.path().extension() == Some(extension.as_ref())).collect();
    files.sort_by_key(|file| file.path());
    let contents: Vec<_> = files.iter().filter_map(|file| file.contents_utf8()).collect();
    contents.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_declares_the_bundle_size_once() {
        let script = build_script();
        assert!(script.starts_with(&format!("const BUNDLE_SIZE = {BUNDLE_SIZE};\n")));
        assert_eq!(script.matches("const BUNDLE_SIZE").count(), 1);
    }
}
