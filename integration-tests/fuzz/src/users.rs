//! The users that a reload can bring in. A broker starts with none, and so lets anybody do anything.

use std::sync::LazyLock;

use argon2::{Argon2, Params, PasswordHasher};
use weir_access::{AccessPolicy, AnonymousAccess, PasswordHash, Right, Rule, RuleEffect, User, UserPermissions};
use weir_model::{NamePattern, TopicPattern};

use crate::choices::ChoiceReader;

/// A hash with the lowest possible cost.
static GUEST_HASH: LazyLock<PasswordHash> = LazyLock::new(|| {
    let hasher = Argon2::from(Params::new(8, 1, 1, None).unwrap());
    PasswordHash::parse(&hasher.hash_password(b"guest").unwrap().to_string()).unwrap()
});

pub(crate) fn policy(choices: &mut ChoiceReader<'_>) -> AccessPolicy {
    let mut policy = AccessPolicy::default();
    if !choices.one_in(4) {
        policy.users.push(User {
            name: "guest".into(),
            password: Some(GUEST_HASH.clone()),
            profile: Some(profile(choices).into()),
        });
        if !choices.one_in(8) {
            policy.anonymous = AnonymousAccess::Limited(profile(choices).into());
        }
    }
    policy
}

/// Everything is allowed but for a few things.
fn profile(choices: &mut ChoiceReader<'_>) -> UserPermissions {
    let mut profile = UserPermissions::default();
    profile.rules = choices.several(2, |choices| {
        let [topic, name] = ["a a/b +/b # a/{client}", "q s p x amq.* *.dlq {user}"]
            .map(|usual| String::from_utf8_lossy(&choices.word(usual)).into_owned());
        let mut denial = rule(RuleEffect::Deny, &[choices.pick(&Right::ALL)], &topic, &name);
        denial.groups = choices.one_in(4).then(|| NamePattern::parse("g").into_iter().collect());
        denial
    });
    profile.rules.push(rule(RuleEffect::Allow, &Right::ALL, "#", "*"));
    profile
}

fn rule(effect: RuleEffect, rights: &[Right], topic: &str, name: &str) -> Rule {
    let mut rule = Rule::default();
    (rule.effect, rule.rights) = (effect, rights.to_vec());
    rule.topics.extend(TopicPattern::parse(topic));
    rule.queues.extend(NamePattern::parse(name));
    rule.exchanges.extend(NamePattern::parse(name));
    rule
}
