//! Logins, with the password worker stepped by the test.

use std::task::Waker;

use argon2::{Argon2, Params, PasswordHasher};
use weir_access::{
    AccessPolicy, AdminLevel, AnonymousAccess, Authenticator, Credentials, DeviceKey, LoginCheck, LoginError,
    PasswordHash, RemoteClient, User, UserPermissions,
};
use weir_core::WorkerProgress;
use weir_model::{Time, UnixTime};

fn user(name: &str, password: &str) -> User {
    let cheap = Argon2::from(Params::new(8, 1, 1, None).unwrap());
    let hash = cheap.hash_password_with_salt(password.as_bytes(), b"saltsalt").unwrap().to_string();
    let password = PasswordHash::parse(&hash).ok().filter(|_| !password.is_empty());
    User { name: name.into(), password, profile: Some(UserPermissions::default().into()) }
}

fn policy(users: impl IntoIterator<Item = User>) -> AccessPolicy {
    let mut policy = AccessPolicy::default();
    policy.users.extend(users);
    policy
}

fn authenticator() -> Authenticator {
    Authenticator::new(policy([user("ann", "sesame"), user("bob", "hunter"), user("device", "")]))
}

fn log_in(authenticator: &Authenticator, host: u8, name: &str, password: &str) -> LoginCheck {
    authenticator
        .log_in(&([10, 0, 0, host], 1).into(), Credentials { name: name.as_bytes(), password: password.as_bytes() })
}

/// Hashes up to `most` passwords, and says how many that were.
fn hash(authenticator: &Authenticator, most: usize) -> usize {
    hash_at(authenticator, 0, most)
}

fn hash_at(authenticator: &Authenticator, ms: u64, most: usize) -> usize {
    let mut hasher = authenticator.checker(UnixTime::default);
    (0..most).take_while(|_| hasher.step(Time::from_ms(ms), Waker::noop()).unwrap() == WorkerProgress::Busy).count()
}

fn outcome(login: &LoginCheck) -> Option<Result<String, LoginError>> {
    Some(login.check(Waker::noop())?.map(|principal| principal.user().unwrap_or_default().to_owned()))
}

const WRONG: Option<Result<String, LoginError>> = Some(Err(LoginError::BadCredentials));

#[test]
fn without_users_anybody_is_let_in_at_once() {
    let principal = log_in(&Authenticator::default(), 1, "any", "thing").check(Waker::noop()).unwrap().unwrap();
    assert!(principal.is_unrestricted() && principal.user().is_none() && principal.admin() == AdminLevel::Full);
}

#[test]
fn an_unknown_user_costs_a_hash_as_a_known_one_does_and_no_password_of_another_fits() {
    let authenticator = authenticator();
    for (name, password) in [("ann", "hunter"), ("eve", "sesame"), ("eve", "hunter"), ("device", "sesame")] {
        let login = log_in(&authenticator, 1, name, password);
        assert_eq!((outcome(&login), hash(&authenticator, 9), outcome(&login)), (None, 1, WRONG), "{name}");
    }
}

#[test]
fn a_storm_of_reconnects_costs_one_hash() {
    let authenticator = authenticator();
    for hashes in [1, 0] {
        let logins = Vec::from_iter((0..5000).map(|n| log_in(&authenticator, n as u8, "ann", "sesame")));
        assert_eq!(hash(&authenticator, 9), hashes);
        assert!(logins.iter().all(|login| outcome(login) == Some(Ok("ann".into()))));
    }
}

#[test]
fn a_remembered_password_answers_no_stranger_and_no_other_password() {
    let authenticator = authenticator();
    let _first = log_in(&authenticator, 1, "ann", "sesame");
    hash(&authenticator, 1);
    let others = [(2, "ann", "sesame"), (1, "ann", "sesam"), (1, "bob", "sesame")];
    assert_eq!(
        others.map(|(host, name, password)| outcome(&log_in(&authenticator, host, name, password))),
        [None, None, None]
    );
}

#[test]
fn a_device_key_is_accepted_at_once_and_a_wrong_one_takes_its_turn() {
    let DeviceKey { key, hash } = DeviceKey::generate();
    let device = User { password: Some(PasswordHash::parse(&hash).unwrap()), ..user("device", "") };
    assert_eq!(device.password.as_ref().unwrap().reveal(), hash);
    let authenticator = Authenticator::new(policy([device]));
    let logins = [&key, &DeviceKey::generate().key].map(|key| log_in(&authenticator, 1, "device", key));
    assert_eq!(logins.each_ref().map(outcome), [Some(Ok("device".into())), None]);
    assert_eq!((self::hash(&authenticator, 9), outcome(&logins[1])), (1, WRONG));
}

#[test]
fn an_abandoned_login_is_not_hashed_and_takes_no_place() {
    let authenticator = authenticator();
    (0..1000).for_each(|n| drop(log_in(&authenticator, 1, "ann", &n.to_string())));
    let waiting = log_in(&authenticator, 1, "bob", "hunter");
    assert_eq!((hash(&authenticator, 9), outcome(&waiting)), (1, Some(Ok("bob".into()))));
}

#[test]
fn a_flood_from_one_address_holds_another_up_by_one_hash() {
    let authenticator = authenticator();
    let _flood = Vec::from_iter((0..1000).map(|n| log_in(&authenticator, 1, "ann", &n.to_string())));
    let other = log_in(&authenticator, 2, "bob", "hunter");
    assert_eq!((hash(&authenticator, 2), outcome(&other)), (2, Some(Ok("bob".into()))));
}

#[test]
fn a_fleet_behind_one_address_waits_and_is_neither_refused_nor_slowed() {
    let names = Vec::from_iter((0..2000).map(|n| format!("device-{n}")));
    let authenticator = Authenticator::new(policy(names.iter().map(|name| user(name, name))));
    let logins = Vec::from_iter(names.iter().map(|name| log_in(&authenticator, 1, name, name)));
    assert_eq!(hash(&authenticator, usize::MAX), names.len());
    assert!(logins.iter().zip(names).all(|(login, name)| outcome(login) == Some(Ok(name))));
}

#[test]
fn guessing_is_slowed_for_its_address_and_locks_nobody_out() {
    let authenticator = authenticator();
    let _earlier = log_in(&authenticator, 1, "bob", "hunter");
    hash(&authenticator, 1);
    let _guesses = Vec::from_iter((0..1000).map(|n| log_in(&authenticator, 1, "ann", &n.to_string())));
    assert_eq!([0, 49, 1000, 2000].map(|ms| hash_at(&authenticator, ms, usize::MAX)), [101, 0, 20, 20]);
    let next_turn = authenticator.checker(UnixTime::default).step(Time::from_ms(2000), Waker::noop()).unwrap();
    assert_eq!(next_turn, WorkerProgress::Idle { until: Some(Time::from_ms(2050)) });

    let (returning, elsewhere) =
        (log_in(&authenticator, 1, "bob", "hunter"), log_in(&authenticator, 2, "ann", "sesame"));
    assert_eq!(hash_at(&authenticator, 2000, usize::MAX), 1);
    assert_eq!([&returning, &elsewhere].map(outcome), [Some(Ok("bob".into())), Some(Ok("ann".into()))]);
}

#[test]
fn a_certificate_logs_in_only_the_user_that_it_names() {
    let authenticator = authenticator();
    let with = |certified: Option<&str>, name: &str, password: &str| {
        let peer = RemoteClient { address: ([10, 0, 0, 1], 1).into(), certified_name: certified.map(String::from) };
        let login = authenticator.log_in(&peer, Credentials { name: name.as_bytes(), password: password.as_bytes() });
        hash(&authenticator, 1);
        outcome(&login)
    };
    let device = Some(Ok("device".to_owned()));
    assert_eq!([with(Some("device"), "", ""), with(Some("device"), "device", "")], [device.clone(), device]);
    assert_eq!(with(Some("device"), "ann", "sesame"), Some(Ok("ann".into())));
    assert_eq!([with(Some("device"), "ann", ""), with(Some("ann"), "ann", "wrong")], [WRONG, WRONG]);
    assert_eq!([with(Some("eve"), "", ""), with(None, "device", "")], [WRONG, WRONG]);
    assert_eq!(with(None, "", ""), Some(Err(LoginError::Anonymous)));
}

#[test]
fn plain_cannot_act_as_another_user() {
    let authenticator = authenticator();
    for (response, is_right) in [("\0ann\0sesame", true), ("ann\0ann\0sesame", true), ("bob\0ann\0sesame", false)] {
        let login = authenticator.log_in(&([10, 0, 0, 1], 1).into(), Credentials::from_plain(response.as_bytes()));
        hash(&authenticator, 1);
        assert_eq!(outcome(&login), if is_right { Some(Ok("ann".into())) } else { WRONG });
    }
}

#[test]
fn a_new_password_ends_the_old_one_even_for_a_login_under_way() {
    let authenticator = authenticator();
    let earlier = [log_in(&authenticator, 1, "ann", "sesame"), log_in(&authenticator, 1, "bob", "hunter")];
    hash(&authenticator, 2);
    let under_way = log_in(&authenticator, 2, "ann", "sesame");
    let too_early = log_in(&authenticator, 2, "ann", "new");
    authenticator.reload(policy([user("ann", "new"), user("bob", "hunter")]));
    let later = [log_in(&authenticator, 1, "ann", "sesame"), log_in(&authenticator, 2, "ann", "new")];
    hash(&authenticator, 9);
    assert_eq!(earlier.map(|login| login.check(Waker::noop()).unwrap().unwrap().is_valid()), [true, true]);
    assert_eq!([&under_way, &too_early, &later[0]].map(outcome), [WRONG; 3]);
    assert_eq!(outcome(&later[1]), Some(Ok("ann".into())));
}

#[test]
fn a_broker_whose_users_are_all_disabled_lets_nobody_in() {
    let authenticator = Authenticator::new(policy([user("ann", "sesame")]));
    let earlier = log_in(&authenticator, 1, "ann", "sesame");
    hash(&authenticator, 1);
    assert!(authenticator.update(vec![User { profile: None, ..user("ann", "sesame") }], &[]));
    let logins = [log_in(&authenticator, 1, "ann", "sesame"), log_in(&authenticator, 1, "", "")];
    hash(&authenticator, 1);
    assert_eq!(logins.each_ref().map(outcome), [WRONG, Some(Err(LoginError::Anonymous))]);

    // A connection that has not yet noticed the disabling must not be saved by enabling the user again.
    authenticator.update(vec![user("ann", "sesame")], &[]);
    assert!(!earlier.check(Waker::noop()).unwrap().unwrap().is_valid());
}

#[test]
fn without_users_or_allow_anonymous_only_loopback_is_let_in() {
    let mut closed = AccessPolicy::default();
    closed.anonymous = AnonymousAccess::Refused;
    let authenticator = Authenticator::new(closed);
    let is_let_in = |address: [u8; 4]| {
        authenticator.log_in(&(address, 1).into(), Credentials::default()).check(Waker::noop()).unwrap().is_ok()
    };
    assert_eq!([[127, 0, 0, 1], [10, 0, 0, 1]].map(is_let_in), [true, false]);
}
