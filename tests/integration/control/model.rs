//! The tree of the simulator's ZooKeeper, against the real one.

#[expect(dead_code, reason = "sessions and ACLs are not compared")]
#[path = "../../../src/store/zookeeper/model/tree.rs"]
mod modelled;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use modelled::{Action, Operation, OperationKind, Tree, Write};
use zookeeper_client::{Acls, Client, CreateMode, Error, MultiWriteError, MultiWriteResult, Stat};

use super::tree::block_on;
use crate::harness::ZooKeeper;

const TRANSACTIONS: usize = 600;
const PATHS: [&str; 6] = ["/a", "/a/b", "/a/b/c", "/a/d", "/a-e", "/a-e/f"];

fn random_write(rng: &mut Rng) -> Write {
    let data = vec![rng.u8(..); rng.usize(1..4)];
    let action = match rng.u8(..8) {
        0 => Action::Check,
        1 | 2 => Action::SetData(data),
        3 | 4 => Action::Delete,
        _ => {
            let (is_ephemeral, is_sequential) = (rng.u8(..4) == 0, rng.u8(..20) == 0);
            Action::Create { data, acls: Acls::anyone_all().to_vec(), is_ephemeral, is_sequential }
        }
    };
    let version = (rng.u8(..3) == 0).then(|| rng.i32(0..2));
    Write { path: rng.choice(PATHS).unwrap().into(), version, action }
}

/// Returns the paths that it creates.
async fn commit(client: &Client, writes: &[Write]) -> Result<Vec<String>, MultiWriteError> {
    let mut writer = client.new_multi_writer();
    for Write { path, version, action } in writes {
        match action {
            Action::Check => writer.add_check_version(path, version.unwrap_or(-1))?,
            Action::SetData(data) => writer.add_set_data(path, data, *version)?,
            Action::Delete => writer.add_delete(path, *version)?,
            Action::Create { data, acls, is_ephemeral, is_sequential } => {
                let mode = match (is_ephemeral, is_sequential) {
                    (false, false) => CreateMode::Persistent,
                    (false, true) => CreateMode::PersistentSequential,
                    (true, false) => CreateMode::Ephemeral,
                    (true, true) => CreateMode::EphemeralSequential,
                };
                writer.add_create(path, data, &mode.with_acls(Acls::new(acls)))?;
            }
            Action::SetAcl(_) => unreachable!("a multi cannot set an ACL"),
        }
    }
    let created = |result| match result {
        MultiWriteResult::Create { path, .. } => Some(path),
        _ => None,
    };
    Ok(writer.commit().await?.into_iter().filter_map(created).collect())
}

/// Other tests take zxids from the same server, so only their order within a node can be compared.
fn comparable(stat: Stat) -> Stat {
    let (mzxid, pzxid) = ((stat.mzxid > stat.czxid).into(), (stat.pzxid > stat.czxid).into());
    Stat { czxid: 0, mzxid, pzxid, ctime: 0, mtime: 0, ..stat }
}

async fn assert_same_node(client: &Client, model: &Tree, path: &str) {
    let real = client.get_data(path).await.map(|(data, stat)| (data, comparable(stat)));
    assert_eq!(model.get(path).map(|it| (it.data.to_vec(), comparable(it.stat))), real, "{path}");
    let real = client.list_children(path).await.map(BTreeSet::from_iter);
    assert_eq!(model.children(path).map(BTreeSet::from_iter), real, "{path}");
}

#[test]
fn the_model_and_zookeeper_answer_the_same_transactions_alike() {
    let connect = ZooKeeper::shared_chroot();
    super::tree::Tree::at(&connect).put("/model", "");
    block_on(async {
        let connector = Client::connector().with_session_timeout(Duration::from_secs(120));
        let client = connector.connect(&format!("{connect}/model")).await.unwrap();
        let (mut model, mut rng) = (Tree::default(), Rng::with_seed(1));
        let mut failures = Vec::new();
        for _ in 0..TRANSACTIONS {
            let writes: Vec<_> = (0..rng.u8(1..4)).map(|_| random_write(&mut rng)).collect();
            let created = |operations: Vec<Operation>| {
                let creations =
                    operations.into_iter().filter(|it| it.kind == OperationKind::Create);
                creations.map(|it| it.path).collect()
            };
            let outcome = model.commit(client.session_id().0, writes.clone()).map(created);
            assert_eq!(outcome, commit(&client, &writes).await, "{writes:?}");
            failures.extend(outcome.err().map(Error::from));
            for write in &writes {
                assert_same_node(&client, &model, &write.path).await;
            }
        }
        use Error::{BadVersion, NoChildrenForEphemerals, NoNode, NodeExists, NotEmpty};
        for error in [BadVersion, NoChildrenForEphemerals, NoNode, NodeExists, NotEmpty] {
            assert!(failures.contains(&error), "no transaction failed with {error:?}");
        }
    });
}
