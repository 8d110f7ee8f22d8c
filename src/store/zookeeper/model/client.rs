//! The part of the client library's interface that the store and an operator use.

use std::time::Duration;

use kring_config::Config;
use kring_runtime::control;
use tokio::sync::{mpsc, oneshot, watch};
use zookeeper_client::{Acl, Acls, AddWatchMode, AuthId, Error, SessionId, SessionState, Stat};

use super::connection::{Call, Connection, PersistentWatcher, StateWatcher, Subscriber};
use super::multi::{MultiReader, MultiWriter};
use super::server::Server;
use super::tree::{Action, Node, Tree};

const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateMode {
    Persistent,
    PersistentSequential,
    Ephemeral,
    EphemeralSequential,
}

#[derive(Clone, Debug)]
pub struct CreateOptions<'a> {
    pub(super) mode: CreateMode,
    pub(super) acls: Acls<'a>,
}

impl CreateMode {
    pub const fn with_acls(self, acls: Acls<'_>) -> CreateOptions<'_> {
        CreateOptions { mode: self, acls }
    }
}

pub struct Connector {
    timeout: Duration,
    identity: Option<AuthId>,
}

impl Connector {
    pub fn with_session_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn with_auth(self, scheme: &str, credentials: &[u8]) -> Self {
        let user = credentials.split(|byte| *byte == b':').next().unwrap_or_default();
        Self { identity: Some(AuthId::new(scheme, &String::from_utf8_lossy(user))), ..self }
    }

    /// Only the chroot of `servers` matters.
    pub async fn connect(self, servers: &str) -> Result<Client, Error> {
        let chroot = servers.find('/').map_or("", |start| &servers[start..]);
        let (client, calls) = Client::unconnected(chroot);
        let (states, state) = watch::channel(SessionState::Disconnected);
        let connection = Connection::open(self.timeout, calls, states).await?;
        let session = connection.session;
        control::spawn(connection.run());
        Ok(Client { session, timeout: self.timeout, identity: self.identity, state, ..client })
    }
}

/// The model has neither TLS nor SASL.
pub async fn connect(connector: Connector, _: &Config, servers: &str) -> Result<Client, Error> {
    connector.connect(servers).await
}

/// The session is closed when its last clone is dropped.
#[derive(Clone)]
pub struct Client {
    /// Empty for the root.
    chroot: String,
    session: i64,
    timeout: Duration,
    identity: Option<AuthId>,
    calls: mpsc::UnboundedSender<Call>,
    state: watch::Receiver<SessionState>,
}

impl Client {
    pub fn connector() -> Connector {
        Connector { timeout: DEFAULT_SESSION_TIMEOUT, identity: None }
    }

    /// A client without a session, whose calls are the caller's to serve.
    pub(super) fn unconnected(chroot: &str) -> (Self, mpsc::UnboundedReceiver<Call>) {
        let (calls, queue) = mpsc::unbounded_channel();
        let client = Self {
            chroot: chroot.trim_end_matches('/').into(),
            session: 0,
            timeout: DEFAULT_SESSION_TIMEOUT,
            identity: None,
            calls,
            state: watch::channel(SessionState::Disconnected).1,
        };
        (client, queue)
    }

    pub fn path(&self) -> &str {
        if self.chroot.is_empty() { "/" } else { &self.chroot }
    }

    pub fn chroot(self, path: &str) -> Result<Self, Error> {
        validate(path)?;
        Ok(Self { chroot: path.trim_end_matches('/').into(), ..self })
    }

    pub fn session_id(&self) -> SessionId {
        SessionId(self.session)
    }

    pub fn session_timeout(&self) -> Duration {
        self.timeout
    }

    pub fn state(&self) -> SessionState {
        *self.state.borrow()
    }

    pub fn state_watcher(&self) -> StateWatcher {
        let mut state = self.state.clone();
        state.mark_unchanged();
        StateWatcher(state)
    }

    pub fn new_multi_reader(&self) -> MultiReader<'_> {
        MultiReader::new(self)
    }

    pub fn new_multi_writer(&self) -> MultiWriter<'_> {
        MultiWriter::new(self)
    }

    pub async fn sync(&self, path: &str) -> Result<(), Error> {
        self.read(path, |_, _| Ok(())).await
    }

    pub async fn get_data(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        self.read(path, |tree, path| tree.get(path).map(|it| (it.data.to_vec(), it.stat))).await
    }

    pub async fn get_acl(&self, path: &str) -> Result<(Vec<Acl>, Stat), Error> {
        let acls_of = |node: &Node| (node.acls.to_vec(), node.stat);
        self.read(path, move |tree, path| tree.get(path).map(acls_of)).await
    }

    pub async fn list_children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.read(path, list_in_any_order).await
    }

    pub async fn watch(&self, path: &str, mode: AddWatchMode) -> Result<PersistentWatcher, Error> {
        if mode != AddWatchMode::PersistentRecursive {
            return Err(Error::Unimplemented);
        }
        let root = self.resolve(path)?;
        let (watcher, subscriber) = PersistentWatcher::new(self.chroot.clone(), root.clone());
        self.call(Some(subscriber), |server, session| server.watch(session, root)).await?;
        Ok(watcher)
    }

    pub async fn create(
        &self,
        path: &str,
        data: &[u8],
        options: &CreateOptions<'_>,
    ) -> Result<Stat, Error> {
        self.write(|writer| writer.add_create(path, data, options)).await
    }

    /// Creates the node and its parents, where they are missing.
    pub async fn mkdir(&self, path: &str, options: &CreateOptions<'_>) -> Result<(), Error> {
        for end in path.match_indices('/').skip(1).map(|(at, _)| at).chain([path.len()]) {
            match self.create(&path[..end], &[], options).await {
                Ok(_) | Err(Error::NodeExists) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub async fn set_data(
        &self,
        path: &str,
        data: &[u8],
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        self.write(|writer| writer.add_set_data(path, data, version)).await
    }

    pub async fn set_acl(
        &self,
        path: &str,
        acls: &[Acl],
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        self.write(|writer| writer.add(path, version, Action::SetAcl(self.expand(acls)?))).await
    }

    pub async fn delete(&self, path: &str, version: Option<i32>) -> Result<(), Error> {
        self.write(|writer| writer.add_delete(path, version)).await.map(drop)
    }

    /// The path from the root.
    pub(super) fn resolve(&self, path: &str) -> Result<String, Error> {
        validate(path)?;
        Ok(if path == "/" { self.path().into() } else { format!("{}{path}", self.chroot) })
    }

    /// Puts the session's identity in place of the scheme `auth`.
    pub(super) fn expand(&self, acls: &[Acl]) -> Result<Vec<Acl>, Error> {
        let expand = |acl: &Acl| match acl.scheme() {
            "auth" => self.identity.clone().map(|id| Acl::new(acl.permission(), id)),
            _ => Some(acl.clone()),
        };
        acls.iter().map(expand).collect::<Option<_>>().ok_or(Error::InvalidAcl)
    }

    /// Queues the call at once. Dropping the future does not take it back.
    pub(super) fn call<T, F>(
        &self,
        subscriber: Option<Subscriber>,
        serve: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Server, i64) -> T + Send + 'static,
    {
        let ((reply, answer), (done, outcome)) = (oneshot::channel(), oneshot::channel());
        let request = Box::new(|server: &mut Server, id| _ = reply.send(serve(server, id)));
        _ = self.calls.send(Call { request, done, subscriber });
        async {
            outcome.await.unwrap_or(Err(Error::SessionExpired))?;
            Ok(answer.await.expect("a call is done only when it has been served"))
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(&Tree, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let path = self.resolve(path)?;
        self.call(None, move |server, _| read(&server.tree, &path)).await?
    }

    async fn write(
        &self,
        add: impl FnOnce(&mut MultiWriter) -> Result<(), Error>,
    ) -> Result<Stat, Error> {
        let mut writer = self.new_multi_writer();
        add(&mut writer)?;
        Ok(writer.commit().await?[0])
    }
}

/// ZooKeeper promises no order.
pub(super) fn list_in_any_order(tree: &Tree, path: &str) -> Result<Vec<String>, Error> {
    let mut children = tree.children(path)?;
    fastrand::shuffle(&mut children);
    Ok(children)
}

fn validate(path: &str) -> Result<(), Error> {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(char::is_control);
    match path.strip_prefix('/') {
        Some(names) if names.is_empty() || names.split('/').all(is_name) => Ok(()),
        _ => Err(Error::BadArguments(&"invalid path")),
    }
}
