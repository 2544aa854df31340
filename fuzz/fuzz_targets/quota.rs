//! Any text either fails to parse with a message, or gives a quota that survives printing.
#![no_main]

use ratecell::Quota;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Quota>() {
        Ok(quota) => assert_eq!(quota.to_string().parse::<Quota>().ok(), Some(quota)),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
