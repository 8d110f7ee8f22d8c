//! ZooKeeper's nodes, and the transactions that change them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use zookeeper_client::{Acl, Acls, Error, MultiWriteError, Stat};

/// A step of a transaction, as a client asks for it.
#[derive(Clone, Debug)]
pub struct Write {
    pub path: String,
    /// The version that the node, or for [`Action::SetAcl`] its ACL, must have.
    pub version: Option<i32>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Check,
    Create { data: Vec<u8>, acls: Vec<Acl>, is_ephemeral: bool, is_sequential: bool },
    SetData(Vec<u8>),
    SetAcl(Vec<Acl>),
    Delete,
}

/// A step of a committed transaction.
#[derive(Clone, Debug)]
pub struct Operation {
    /// From the root, and so with the writer's chroot.
    pub path: String,
    pub kind: OperationKind,
    /// What the node holds after this step, or held before its deletion.
    pub data: Rc<[u8]>,
    pub stat: Stat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationKind {
    Check,
    Create,
    SetData,
    SetAcl,
    Delete,
}

#[derive(Clone)]
pub struct Node {
    pub data: Rc<[u8]>,
    pub acls: Rc<[Acl]>,
    pub stat: Stat,
}

#[derive(Clone)]
pub struct Tree {
    nodes: BTreeMap<String, Node>,
    zxid: i64,
}

struct Transaction<'a> {
    tree: &'a mut Tree,
    session: i64,
    /// What each path held before it was changed, oldest first.
    undo: Vec<(String, Option<Node>)>,
}

impl Default for Tree {
    fn default() -> Self {
        let root = Node::new(&[], &Acls::anyone_all(), 0);
        Self { nodes: [("/".into(), root)].into(), zxid: 0 }
    }
}

impl Tree {
    pub fn get(&self, path: &str) -> Result<&Node, Error> {
        self.nodes.get(path).ok_or(Error::NoNode)
    }

    pub fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.get(path)?;
        let prefix = format!("{}/", path.trim_end_matches('/'));
        let later = self.nodes.range::<str, _>((Bound::Excluded(&*prefix), Bound::Unbounded));
        let descendants = later.map_while(|(path, _)| path.strip_prefix(&prefix));
        Ok(descendants.filter(|name| !name.contains('/')).map(String::from).collect())
    }

    /// Applies all of `writes` or none. A transaction that fails takes a zxid too.
    pub fn commit(
        &mut self,
        session: i64,
        writes: Vec<Write>,
    ) -> Result<Vec<Operation>, MultiWriteError> {
        self.zxid += 1;
        let mut transaction = Transaction { tree: self, session, undo: Vec::new() };
        let apply = |(index, write)| {
            let failure = |source| MultiWriteError::OperationFailed { index, source };
            transaction.apply(write).map_err(failure)
        };
        let outcome: Result<_, _> = writes.into_iter().enumerate().map(apply).collect();
        outcome.inspect_err(|_| transaction.roll_back())
    }

    /// Deletes the ephemeral nodes of the sessions that have ended.
    pub fn release(&mut self, has_ended: impl Fn(i64) -> bool) -> Vec<Operation> {
        let is_released = |owner| owner != 0 && has_ended(owner);
        let released = self.nodes.iter().filter(|(_, node)| is_released(node.stat.ephemeral_owner));
        let delete =
            |path: &String| Write { path: path.clone(), version: None, action: Action::Delete };
        let writes = released.map(|(path, _)| delete(path)).collect();
        self.commit(0, writes).expect("an ephemeral node has no children")
    }
}

impl Transaction<'_> {
    fn apply(&mut self, Write { mut path, version, action }: Write) -> Result<Operation, Error> {
        let (kind, node) = match action {
            Action::Check => (OperationKind::Check, self.node_at_version(&path, version)?),
            Action::Create { data, acls, is_ephemeral, is_sequential } => {
                if is_sequential {
                    path = self.next_in_sequence(&path)?;
                }
                let mut node = Node::new(&data, &acls, self.tree.zxid);
                node.stat.ephemeral_owner = if is_ephemeral { self.session } else { 0 };
                (OperationKind::Create, self.create(&path, node)?)
            }
            Action::SetData(data) => (OperationKind::SetData, self.set_data(&path, version, data)?),
            Action::SetAcl(acls) => (OperationKind::SetAcl, self.set_acl(&path, version, acls)?),
            Action::Delete => (OperationKind::Delete, self.delete(&path, version)?),
        };
        Ok(Operation { path, kind, data: node.data, stat: node.stat })
    }

    /// The suffix counts the children ever created. `cversion` counts their deletions too.
    fn next_in_sequence(&self, prefix: &str) -> Result<String, Error> {
        let Stat { cversion, num_children, .. } = self.tree.get(parent_of(prefix))?.stat;
        Ok(format!("{prefix}{:010}", (cversion + num_children) / 2))
    }

    fn create(&mut self, path: &str, node: Node) -> Result<Node, Error> {
        if self.tree.get(parent_of(path))?.stat.ephemeral_owner != 0 {
            return Err(Error::NoChildrenForEphemerals);
        }
        if self.tree.nodes.contains_key(path) {
            return Err(Error::NodeExists);
        }
        self.count_children(parent_of(path), 1)?;
        Ok(self.put(path, node))
    }

    fn set_data(&mut self, path: &str, version: Option<i32>, data: Vec<u8>) -> Result<Node, Error> {
        let mut node = self.node_at_version(path, version)?;
        node.stat.version += 1;
        node.stat.mzxid = self.tree.zxid;
        node.stat.data_length = data.len() as i32;
        node.data = data.into();
        Ok(self.put(path, node))
    }

    fn set_acl(&mut self, path: &str, version: Option<i32>, acls: Vec<Acl>) -> Result<Node, Error> {
        let mut node = self.tree.get(path)?.clone();
        check_version(node.stat.aversion, version)?;
        node.stat.aversion += 1;
        node.acls = acls.into();
        Ok(self.put(path, node))
    }

    fn delete(&mut self, path: &str, version: Option<i32>) -> Result<Node, Error> {
        let node = self.node_at_version(path, version)?;
        if node.stat.num_children > 0 {
            return Err(Error::NotEmpty);
        }
        self.count_children(parent_of(path), -1)?;
        self.undo.push((path.into(), self.tree.nodes.remove(path)));
        Ok(node)
    }

    fn count_children(&mut self, path: &str, added: i32) -> Result<(), Error> {
        let mut parent = self.tree.get(path)?.clone();
        parent.stat.num_children += added;
        parent.stat.cversion += 1;
        parent.stat.pzxid = self.tree.zxid;
        self.put(path, parent);
        Ok(())
    }

    fn node_at_version(&self, path: &str, version: Option<i32>) -> Result<Node, Error> {
        let node = self.tree.get(path)?;
        check_version(node.stat.version, version)?;
        Ok(node.clone())
    }

    fn put(&mut self, path: &str, node: Node) -> Node {
        self.undo.push((path.into(), self.tree.nodes.insert(path.into(), node.clone())));
        node
    }

    fn roll_back(self) {
        for (path, node) in self.undo.into_iter().rev() {
            match node {
                Some(node) => self.tree.nodes.insert(path, node),
                None => self.tree.nodes.remove(&path),
            };
        }
    }
}

impl Node {
    /// The store reads no times, so they stay zero.
    fn new(data: &[u8], acls: &[Acl], zxid: i64) -> Self {
        let stat = Stat {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: 0,
            mtime: 0,
            version: 0,
            cversion: 0,
            aversion: 0,
            ephemeral_owner: 0,
            data_length: data.len() as i32,
            num_children: 0,
        };
        Self { data: data.into(), acls: acls.into(), stat }
    }
}

fn check_version(actual: i32, expected: Option<i32>) -> Result<(), Error> {
    match expected {
        Some(expected) if expected != actual => Err(Error::BadVersion),
        _ => Ok(()),
    }
}

fn parent_of(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0).max(1)]
}
