#[path = "redis/mod.rs"]
mod redis;

/// Private parts that the models need. `src/lib.rs` includes this file under `ratecell_loom`.
pub mod hooks {
    pub use crate::redis::LeasedKey;
    use crate::{Builder, Limiter};

    pub fn tag(seed: u64, key: &str) -> u64 {
        crate::key::KeyHasher::new(Some(seed)).hash(&key)
    }

    pub fn heir_to(old: &Limiter, builder: Builder) -> Builder {
        builder.succeeding(old)
    }

    pub fn inherit_debts(heir: &Limiter, old: &Limiter) {
        heir.inherit_debts(old);
    }
}
