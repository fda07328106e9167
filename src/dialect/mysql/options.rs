//! Reads a MySQL URL into the driver's options.

use anyhow::Result;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use url::Url;

use crate::dialect::url::{is_local, parameter};

/// Also reads the parameters of JDBC and SQLAlchemy. A remote server's certificate is verified unless the URL says
/// otherwise.
pub(in crate::dialect) fn options(url: &Url, password: Option<String>) -> Result<MySqlConnectOptions> {
    let mut options = MySqlConnectOptions::from_url(url)?.disable_statement_logging();
    if let Some(user) = parameter(url, &["user"]) {
        options = options.username(&user);
    }
    if let Some(socket) = parameter(url, &["unix_socket"]) {
        options = options.socket(socket);
    }
    if let Some(authority) = parameter(url, &["ssl_ca"]) {
        options = options.ssl_ca(authority);
    }
    let local = options.get_socket().is_some() || is_local(options.get_host());
    options = match (parameter(url, &["sslmode", "ssl-mode", "ssl_mode"]), parameter(url, &["usessl"]).as_deref()) {
        (Some(mode), _) => options.ssl_mode(mode.parse()?),
        (None, Some("false")) => options.ssl_mode(MySqlSslMode::Disabled),
        (None, _) if local => options,
        (None, _) => options.ssl_mode(MySqlSslMode::VerifyIdentity),
    };
    let from_environment = || std::env::var("MYSQL_PWD").ok().filter(|_| url.password().is_none());
    if let Some(password) = password.or_else(|| parameter(url, &["password"])).or_else(from_environment) {
        options = options.password(&password);
    }
    Ok(options)
}

/// Names the server and the database in messages, without the user or the password.
pub(in crate::dialect) fn place(options: &MySqlConnectOptions) -> String {
    let host = options.get_socket().map_or(options.get_host().into(), |socket| socket.to_string_lossy());
    format!("MySQL at {host}:{}/{}", options.get_port(), options.get_database().unwrap_or_default())
}
