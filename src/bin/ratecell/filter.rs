//! `--only` and `--exclude`: which of a log's requests are replayed.

use std::str::FromStr;

use anyhow::Result;
use ratecell::Quota;
use ratecell::policy::{Client, Limit, Mode, Policy, PolicyConfig, Request, Rule, Tier};

use crate::input::{Attribute, Filter};

/// One test of a request, such as `path=*.png` or `status=4xx`.
#[derive(Clone)]
pub struct Condition {
    pub attribute: Attribute,
    pattern: String,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write path=/api/**, path=*.png, method=GET, status=4xx or agent=probe";
        let (name, pattern) = match text.starts_with(['/', '*']) {
            true => ("path", text),
            false => text.split_once('=').ok_or(FORMS)?,
        };
        let is_named = |attribute: &Attribute| attribute.name().eq_ignore_ascii_case(name.trim());
        let attribute = Attribute::ALL.into_iter().find(is_named).ok_or(FORMS)?;
        let pattern = pattern.trim();
        let is_status = |letter: char| letter.is_ascii_digit() || letter.eq_ignore_ascii_case(&'x');
        let is_valid = match attribute {
            Attribute::Path | Attribute::Agent => true,
            Attribute::Status => pattern.len() <= 3 && pattern.chars().all(is_status),
            Attribute::Method => !pattern.contains([',', '|', ' ']),
        };
        if pattern.is_empty() || !is_valid {
            return Err(format!("{FORMS}; repeat the flag for more values"));
        }
        if attribute == Attribute::Path {
            let config = without_rules().rule(rule(1, pattern));
            config.memory_bytes().map_err(|cause| cause.to_string())?;
        }
        Ok(Self { attribute, pattern: pattern.to_owned() })
    }
}

enum Matcher {
    /// A policy with a rule for each pattern, so that a path means here just what it means there.
    Rules(Box<Policy>),
    Contains(String),
    Equals(String),
    /// An `x` stands for any digit.
    Digits(String),
}

/// A policy that limits nothing.
fn without_rules() -> PolicyConfig {
    let idle = Limit::new(Quota::per_second(2)).mode(Mode::Off).capacity(1);
    PolicyConfig::new().tier(Tier::new("all").limit(idle))
}

/// Of a path's two readings the dearer wins, so either one finds this rule.
fn rule(number: usize, pattern: &str) -> Rule {
    Rule::new(pattern).named(number.to_string()).cost(2)
}

fn matchers(conditions: &[Condition]) -> Result<Vec<(Attribute, Matcher)>> {
    let (mut matchers, mut paths) = (Vec::new(), None);
    for (number, Condition { attribute, pattern }) in conditions.iter().cloned().enumerate() {
        let matcher = match attribute {
            Attribute::Agent => Matcher::Contains(pattern),
            Attribute::Method => Matcher::Equals(pattern),
            Attribute::Status => Matcher::Digits(pattern.to_ascii_lowercase()),
            Attribute::Path => {
                let with_earlier = paths.clone().unwrap_or_else(without_rules);
                let with_earlier = with_earlier.rule(rule(number, &pattern));
                if with_earlier.memory_bytes().is_ok() {
                    paths = Some(with_earlier);
                    continue;
                }
                // A policy refuses a rule that an earlier one covers, or one too many.
                Matcher::Rules(Box::new(Policy::new(without_rules().rule(rule(number, &pattern)))?))
            }
        };
        matchers.push((attribute, matcher));
    }
    if let Some(config) = paths {
        matchers.push((Attribute::Path, Matcher::Rules(Box::new(Policy::new(config)?))));
    }
    Ok(matchers)
}

impl Matcher {
    fn matches(&self, text: &[u8]) -> bool {
        let same = |text: &[u8], wanted: &str| text.eq_ignore_ascii_case(wanted.as_bytes());
        match self {
            Self::Rules(policy) => {
                let path = String::from_utf8_lossy(text);
                let request = Request::new(Client::name("")).route("GET", &path);
                !text.is_empty() && policy.check(request).rule().is_some()
            }
            Self::Contains(part) => text.windows(part.len()).any(|window| same(window, part)),
            Self::Equals(whole) => same(text, whole),
            Self::Digits(digits) => {
                text.len() == digits.len()
                    && digits.bytes().zip(text).all(|(digit, &own)| digit == b'x' || digit == own)
            }
        }
    }
}

/// Keeps a request that meets no `--exclude`, and one `--only` for each attribute that has any.
pub fn filter(only: &[Condition], exclude: &[Condition]) -> Result<Filter> {
    let (only, exclude) = (matchers(only)?, matchers(exclude)?);
    Ok(Box::new(move |request| {
        let meets = |(attribute, matcher): &(Attribute, Matcher)| {
            matcher.matches(request[*attribute as usize])
        };
        let is_wanted = |attribute: Attribute| {
            let mut choices = only.iter().filter(|(own, _)| *own == attribute).peekable();
            choices.peek().is_none() || choices.any(meets)
        };
        !exclude.iter().any(meets) && Attribute::ALL.into_iter().all(is_wanted)
    }))
}
