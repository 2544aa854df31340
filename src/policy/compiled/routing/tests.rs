use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::policy::compiled::pattern::Pattern;

fn rule(path: &str, methods: &[&str]) -> RuleLayout {
    RuleLayout {
        name: path.to_owned(),
        methods: methods.iter().map(|&method| method.to_owned()).collect(),
        pattern: Pattern::parse(path).unwrap(),
        cost: 1,
        exempt: false,
        blocked: false,
        every_tier: false,
        limits: 0..0,
    }
}

fn any_rule() -> impl Strategy<Value = RuleLayout> {
    let segment = select(&["/a", "/b", "/B", "/ab", "/é", "/x.png", "/*", "/%2541"][..]);
    let end = select(&["/", "/a", "/b", "/*", "/**", "/*.png", "/**/*.png", "/**/*.tar.gz"][..]);
    let methods = select(vec![vec![], vec!["GET"], vec!["POST"]]);
    (prop::collection::vec(segment, 1..4), end, methods)
        .prop_map(|(segments, end, methods)| rule(&(segments.concat() + end), &methods))
}

fn any_path() -> impl Strategy<Value = String> {
    let usual = select(&["/a", "/b", "/B", "/ab", "/x.png", "/y.tar.gz"][..]);
    let odd = "/ /. /.. /%2e%2E %2F %2fa /%61 /%C3%A9 /é /%2541 /x%2EPNG /z.gz % %2 /abababab.png";
    let piece = prop_oneof![2 => usual, 1 => select(odd.split(' ').collect::<Vec<_>>())];
    let count = prop_oneof![5 => 0..6_usize, 1 => 14..40_usize];
    count
        .prop_flat_map(move |count| prop::collection::vec(piece.clone(), count))
        .prop_map(|pieces| pieces.concat())
}

/// The obvious way: decode it all, then split, with a stack.
fn plainly_resolved(path: &str) -> Vec<Vec<u8>> {
    let mut stack = Vec::new();
    for segment in Vec::from_iter(normalise(path.as_bytes())).split(|&byte| byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(stack.pop()),
            _ => stack.push(segment.to_vec()),
        }
    }
    stack
}

/// The obvious way: try every rule on whole, decoded segments.
fn plainly_first(rules: &[RuleLayout], method: &str, path: &[Vec<u8>]) -> Option<usize> {
    rules.iter().position(|rule| {
        let (pattern, depth) = (&rule.pattern, rule.pattern.segments.len());
        let mut pairs = pattern.segments.iter().zip(path);
        rule.takes_method(method)
            && (path.len() == depth || (rule.name.contains("**") && path.len() > depth))
            && pairs.all(|(own, sent)| own.iter().all(|own| own.normalised == *sent))
            && pattern.extension.iter().all(|own| path.last().unwrap().ends_with(&own.normalised))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_index_finds_the_same_first_match_as_trying_every_rule(
        rules in prop::collection::vec(any_rule(), 1..200),
        requests in prop::collection::vec((select(&["GET", "HEAD", "POST"][..]), any_path()), 60),
    ) {
        let index = RuleIndex::new(&rules);
        for (method, path) in requests {
            let found = index.find(&rules, method, &path);
            prop_assert_eq!(found, RuleIndex(Vec::new()).find(&rules, method, &path), "{}", path);
            prop_assert_eq!(found[0], plainly_first(&rules, method, &plainly_resolved(&path)), "{}", path);
            let sent = path.strip_prefix('/').unwrap_or(&path).split_terminator('/');
            let sent: Vec<_> = sent.map(|it| normalise(it.as_bytes()).collect()).collect();
            prop_assert_eq!(found[1], plainly_first(&rules, method, &sent), "{}", path);
        }
    }
}

#[test]
fn of_a_thousand_rules_a_request_is_tried_against_at_most_one() {
    let shapes = ["/api/v1/thing#/*", "/*/items/#", "*.e#", "/static/#/**"];
    let path = |number: usize| shapes[number % 4].replace('#', &number.to_string());
    let rules: Vec<_> = (0..MAX_RULES).map(|number| rule(&path(number), &[])).collect();
    let (index, long) = (RuleIndex::new(&rules), format!("/api/v1/{}/1", "a".repeat(60_000)));
    for (path, expected) in [
        ("/api/v1/thing996/7", &[996][..]),
        ("/a/items/997", &[997]),
        ("/a/b.e998", &[998]),
        ("/api/v1/other/7", &[]),
        ("/api", &[]),
        (&long, &[]),
    ] {
        let mut split = Segments::NONE;
        split.split_as_sent(path.as_bytes());
        let path = split;
        let in_all = |rule: &usize| {
            index.0.iter().all(|column| column.possible(&path).iter().any(|own| own == *rule))
        };
        assert_eq!(Vec::from_iter(index.0[0].possible(&path).iter().filter(in_all)), expected);
    }
}
