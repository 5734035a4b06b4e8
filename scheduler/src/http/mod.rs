//! The scheduler's HTTP server. Every path except `/healthz` and `/metrics` requires the token.
//!
//! | Path | Module |
//! |---|---|
//! | `/v1/…`, `/openapi.json` | `api`: the public API |
//! | `/rpc/{method}` | `rpc`: the internal calls of drivers and workers |
//! | `/files/{key}` | `files`: table files |
//! | `/` | `console`: the web console |

mod api;
mod big_integers;
mod console;
mod files;
mod handler;
mod openapi;
mod routes;
mod rpc;
mod server;

pub use server::start_server;
