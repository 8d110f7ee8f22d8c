//! AlterUserScramCredentials and DescribeUserScramCredentials.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;

use super::*;

/// The first user's mechanisms and iteration counts.
fn described(users: &[&str]) -> Outcome<Vec<(i8, i32)>> {
    let names = users.iter().map(|user| UserName::default().with_name(text(user)));
    let request = DescribeUserScramCredentialsRequest::default().with_users(Some(names.collect()));
    let mut results = call(&request).results;
    assert_eq!(results.len(), 1);
    let result = results.remove(0);
    let mut infos: Vec<_> =
        result.credential_infos.iter().map(|it| (it.mechanism, it.iterations)).collect();
    infos.sort_unstable();
    outcome(result.error_code, infos)
}

fn deletion(user: &str, mechanism: i8) -> AlterUserScramCredentialsRequest {
    let one = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(mechanism);
    AlterUserScramCredentialsRequest::default().with_deletions(vec![one])
}

fn errors(request: &AlterUserScramCredentialsRequest) -> Vec<Outcome<()>> {
    call(request).results.iter().map(|result| outcome(result.error_code, ())).collect()
}

#[test]
fn each_mechanism_is_set_replaced_and_deleted_by_itself() {
    let user = unique("CN=a/b %");
    for (mechanism, iterations) in [(1, 4096), (2, 16_384), (1, 5000)] {
        assert_eq!(upsert(&target(), upsertion(&user, mechanism, iterations)), None);
    }
    eventually("both are there", || described(&[&user]) == Ok(vec![(1, 5000), (2, 16_384)]));
    assert_eq!(described(&[&user, &user]), Err(DuplicateResource));
    for everybody in [None, Some(Vec::new())] {
        let all = call(&DescribeUserScramCredentialsRequest::default().with_users(everybody));
        assert!(all.results.iter().any(|result| result.user.as_str() == user));
    }

    assert_eq!(errors(&deletion(&user, 1)), [Ok(())]);
    assert_eq!(errors(&deletion(&user, 1)), [Err(ResourceNotFound)]);
    eventually("one is left", || described(&[&user]) == Ok(vec![(2, 16_384)]));
    assert_eq!(errors(&deletion(&user, 2)), [Ok(())]);
    eventually("the user is gone", || described(&[&user]) == Err(ResourceNotFound));
}

#[test]
fn a_bad_or_repeated_credential_is_refused() {
    let user = unique("user");
    let (good, request) = (upsertion(&user, 1, 4096), AlterUserScramCredentialsRequest::default);
    let one = |name, mechanism, iterations| {
        request().with_upsertions(vec![upsertion(name, mechanism, iterations)])
    };
    let both = request().with_upsertions(vec![good.clone(), good.with_mechanism(2)]);
    let rows = [
        ("no name", one("", 1, 4096), vec![Err(UnacceptableCredential)]),
        ("too few iterations", one(&user, 1, 4095), vec![Err(UnacceptableCredential)]),
        ("too many", one(&user, 2, 16_385), vec![Err(UnacceptableCredential)]),
        ("an unknown mechanism", one(&user, 3, 4096), vec![Err(UnsupportedSaslMechanism)]),
        ("its deletion", deletion(&user, 0), vec![Err(UnsupportedSaslMechanism)]),
        ("one user twice", both, vec![Err(DuplicateResource)]),
    ];
    check_table(rows, |request| errors(&request));
    settle();
    assert_eq!(described(&[&user]), Err(ResourceNotFound));
}
