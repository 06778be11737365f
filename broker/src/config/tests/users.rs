use weir_access::{AdminLevel, AnonymousAccess, PasswordHash, Right, Rule, RuleEffect};
use weir_model::{NamePattern, TopicPattern};

use super::parse;

const HASH: &str = "$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAA";

#[test]
fn every_key_reaches_the_policy_and_the_hash_is_not_shown() {
    let config = parse(&format!(
        "users:
            - name: ann
              password_hash: {HASH}
              admin: read-only
              virtual_hosts: [shop*]
              client_ids: ['{{user}}-*']
              permissions:
              - {{ allow: all, topics: [a/#], queues: [b], exchanges: [c], groups: [d], virtual_hosts: [e] }}
              - {{ deny: [publish, configure], queues: [2024] }}"
    ))
    .unwrap();
    let policy = config.shared_alone().unwrap().access_policy();
    let [ann] = &policy.users[..] else { panic!("not one user") };
    let profile = ann.profile.as_ref().unwrap();
    let one = |text| vec![NamePattern::parse(text).unwrap()];
    assert_eq!((&*ann.name, &ann.password), ("ann", &PasswordHash::parse(HASH).ok()));
    assert_eq!((profile.admin, &profile.virtual_hosts), (AdminLevel::ReadOnly, &Some(one("shop*"))));
    assert_eq!(profile.client_ids, Some(one("{user}-*")));
    let [mut allow, mut deny] = [Rule::default(), Rule::default()];
    (allow.effect, allow.rights) = (RuleEffect::Allow, Right::ALL.into());
    (allow.topics, allow.queues, allow.exchanges) = (vec![TopicPattern::parse("a/#").unwrap()], one("b"), one("c"));
    (allow.groups, allow.virtual_hosts) = (Some(one("d")), Some(one("e")));
    (deny.rights, deny.queues) = (vec![Right::Publish, Right::Configure], one("2024"));
    assert_eq!(profile.rules, [allow, deny]);
    assert!(!format!("{config:?}").contains("c2FsdH"));
}

#[test]
fn anonymous_clients_get_only_what_is_granted() {
    let anonymous = |text: &str| parse(text).unwrap().shared_alone().unwrap().access_policy().anonymous;
    assert_eq!(anonymous("users: [{ name: a }]"), AnonymousAccess::Refused);
    assert_eq!(anonymous("{ users: [{ name: a }], allow_anonymous: true }"), AnonymousAccess::Allowed);
    let limited = anonymous("{ anonymous: { roles: [monitor] }, allow_anonymous: true }");
    assert!(matches!(limited, AnonymousAccess::Limited(profile) if profile.admin == AdminLevel::Monitor));
    assert!(parse("anonymous: { admin: full }").unwrap_err().to_string().contains("allow_anonymous: true"));
}

#[test]
fn a_fault_names_its_line_and_repeats_no_secret() {
    let rule = |rule: &str| format!("- name: a\n  permissions:\n  - allow: all\n    queues: [a]\n  - {rule}");
    let at_rule = "line 6: users[0].permissions[1]";
    let faults = [
        ("- name: a\n- name: a".into(), "line 3: users[1]: the user \"a\" is given twice".into()),
        ("- name: a\n  password: sesame".into(), "line 3: users[0]: unknown field `password`".into()),
        ("- name: a\n  password_hash: sesame".into(), "line 3: users[0].password_hash: expected an argon2".into()),
        (format!("- {{ name: a, password_hash: {HASH} }}"), "line 2: users[0].password_hash: expected an".into()),
        ("- name: \"a\\tsesame\"".into(), "line 2: users[0].name: expected a name".into()),
        ("- a:sesame".into(), "line 2: users[0]: invalid type, expected keys".into()),
        ("- { name: a, password:sesame }".into(), "line 2: users[0]: unknown field, expected one of".into()),
        (format!("- name: a\nlog: {HASH}"), "line 3: log: invalid type, expected keys".into()),
        ("- name: a\n  admin: true".into(), "line 3: users[0].admin: expected none, monitor, read-only".into()),
        (rule("queues: [a]"), format!("{at_rule}: a rule needs either allow or deny")),
        (rule("allow: all"), format!("{at_rule}: a rule needs topics, queues or exchanges")),
        (rule("allow: read"), format!("{at_rule}.allow: expected publish, consume, configure or all")),
        (rule("{ deny: publish, queues: [a], groups: [b] }"), format!("{at_rule}: groups only narrows")),
        (rule("queues: ['{usr}']"), format!("{at_rule}.queues[0]: bad pattern \"{{usr}}\": the only")),
        (rule("queues: [$queue/a]"), format!("{at_rule}.queues[0]: bad pattern")),
        (rule("topics: [a/*]"), format!("{at_rule}.topics[0]: bad pattern \"a/*\": the wildcards")),
    ];
    for (users, expected) in faults as [(String, String); _] {
        let report = parse(&format!("users:\n{users}")).expect_err(&users).to_string();
        assert!(report.starts_with(&format!("weir.yaml: {expected}")), "{users:?} gave: {report}");
        assert!(!report.contains("sesame") && !report.contains("c2FsdH"), "{report}");
    }
}
