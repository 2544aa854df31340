//! Tiers, rules, network lists and bans, built in code or read from a file.
//!
//! A [`PolicyConfig`] says what the limits are. A [`Policy`] puts one in force: it owns the tables,
//! answers each [`Request`] with a [`Verdict`], and can be reloaded while it runs. Nothing here
//! depends on HTTP.
//!
//! ```
//! use ratecell::Quota;
//! use ratecell::policy::{Client, Limit, Policy, PolicyConfig, Request, Rule, Status, Tier};
//!
//! let config = PolicyConfig::new()
//!     .tier(Tier::new("free").limit(Limit::new(Quota::per_hour(100))))
//!     .tier(Tier::unlimited("internal"))
//!     .default_tier("free")
//!     .client_tier("build-server", "internal")
//!     .rule(Rule::new("/export/**").cost(60));
//! let policy = Policy::new(config)?;
//!
//! let export = Request::new(Client::name("alice")).route("GET", "/export/2025");
//! assert_eq!(policy.check(export).status(), Status::Allowed);
//! assert_eq!(policy.check(export).status(), Status::Limited);
//! # Ok::<(), ratecell::Error>(())
//! ```

mod ban;
mod compiled;
mod config;
mod describe;
#[cfg(feature = "config")]
mod file;
pub(crate) mod judge;
mod kin;
mod layout;
mod mode;
pub(crate) mod network;
mod path;
mod request;
mod running;
pub(crate) mod store;
mod table;
pub(crate) mod validate;
mod verdict;

pub use config::{Limit, PolicyConfig, Rule, Tier};
#[cfg(feature = "config")]
pub use file::Watcher;
pub use mode::Mode;
pub use request::{Client, Request};
pub use running::{Policy, PolicyBuilder};
pub use verdict::{LimitVerdict, Status, Verdict};

#[cfg(all(doctest, feature = "config"))]
#[doc = include_str!("../../docs/policy.md")]
struct Manual;
