//! Parses SQL Server addresses: URLs, and the connection strings of ADO.NET and JDBC.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use tiberius::{AuthMethod, Config, EncryptionLevel};
use url::Url;

use crate::dialect::url::is_local;

const FORMS: &str = "give sqlserver://USER@HOST/DATABASE, or an ADO.NET string such as Server=HOST;Database=DATABASE";

pub fn is_address(text: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^(sqlserver|mssql)://|^([^/]*;\s*)?(server|data source)\s*=").expect("the pattern is valid")
    });
    START.is_match(text)
}

#[derive(Clone)]
pub struct Login {
    config: Config,
    user: String,
    database: String,
    pub has_password: bool,
}

impl Login {
    pub fn parse(text: &str) -> Result<Self> {
        let Parsed { config, pairs } = parse(text)?;
        // The driver's `Config` has no getters for the user, the database or the password.
        let value = |keys: &str| {
            let pattern = format!(r#"(?i)(?:^|;)\s*(?:{keys})\s*=\s*["'{{]?([^;"'}}]*)"#);
            Some(Regex::new(&pattern).ok()?.captures(&pairs)?[1].trim().to_owned())
        };
        let [user, database] = ["user id|uid|user|username", "database|databasename|initial catalog"].map(value);
        let has_password = value("password|pwd").is_some();
        Ok(Self { config, user: user.unwrap_or_default(), database: database.unwrap_or_default(), has_password })
    }

    pub fn place(&self) -> String {
        format!("SQL Server at {}/{}", self.config.get_addr(), self.database)
    }

    pub(super) fn config(&self, password: Option<String>) -> Config {
        let mut config = self.config.clone();
        if let Some(password) = password.or_else(|| std::env::var("SQLCMDPASSWORD").ok().filter(|_| !self.has_password))
        {
            config.authentication(AuthMethod::sql_server(&self.user, password));
        }
        config
    }
}

struct Parsed {
    config: Config,
    /// The address as `key=value;` pairs.
    pairs: String,
}

/// The driver's errors may quote the address with its password, so they are not passed on.
fn parse(text: &str) -> Result<Parsed> {
    let invalid = |_| anyhow!("the SQL Server address is not valid; {FORMS}");
    let (text, mut config) = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        None => (text.to_owned(), Config::from_ado_string(text).map_err(invalid)?),
        Some((_, rest)) if rest.split(';').next().is_some_and(|host| host != rest && !host.contains(['@', '/'])) => {
            (text.to_owned(), Config::from_jdbc_string(&format!("jdbc:sqlserver://{rest}")).map_err(invalid)?)
        }
        Some(_) => {
            let text = from_url(text).with_context(|| format!("the SQL Server URL is not valid; {FORMS}"))?;
            (text.clone(), Config::from_ado_string(&text).map_err(invalid)?)
        }
    };
    let sets = |key: &str| text.split(';').any(|pair| pair.trim().to_ascii_lowercase().starts_with(key));
    let address = config.get_addr();
    let local = is_local(address.rsplit_once(':').map_or(&*address, |(host, _)| host));
    if !sets("encrypt") {
        config.encryption(EncryptionLevel::Required);
    }
    if local && !sets("trustservercertificate") {
        config.trust_cert();
    }
    if !sets("application") {
        config.application_name("rowtap");
    }
    config.command_timeout(None);
    config.packet_size(32_767);
    Ok(Parsed { config, pairs: text })
}

/// The ADO.NET string for a URL. A named instance is `HOST\NAME` or `?instance=NAME`.
fn from_url(text: &str) -> Option<String> {
    let url = Url::parse(&text.replace('\\', "%5C")).ok()?;
    let decode = |part: &str| percent_decode_str(part).decode_utf8().ok().map(String::from);
    let mut server = decode(url.host_str()?)?;
    let mut pairs = vec![("user id".into(), decode(url.username())?)];
    pairs.push(("password".into(), decode(url.password().unwrap_or(""))?));
    pairs.push(("database".into(), decode(url.path().trim_start_matches('/'))?));
    for (key, value) in url.query_pairs() {
        match &*key.to_ascii_lowercase() {
            "instance" | "instancename" => server += &format!("\\{value}"),
            key => pairs.push((key.to_owned(), value.into_owned())),
        }
    }
    pairs.push(("server".into(), url.port().map_or(server.clone(), |port| format!("{server},{port}"))));
    let quoted = |(key, value): &(String, String)| format!("{key}=\"{}\";", value.replace('"', "\"\""));
    Some(pairs.iter().filter(|(_, value)| !value.is_empty()).map(quoted).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_server() {
        let shown = |text: &str| {
            assert!(is_address(text), "{text}");
            format!("{:?}", parse(text).unwrap().config)
        };
        let url = shown(r"sqlserver://app:p%3B%22w@db.example\sales/shop");
        assert!(url.contains("sales") && url.contains("Required"), "{url}");
        for other in [
            "mssql://app:p%3B%22w@db.example/shop?instance=sales",
            r#"Server=db.example\sales;Database=shop;User Id=app;Password='p;"w'"#,
            r#"Initial Catalog=shop; Data Source=tcp:db.example\sales; UID=app; PWD={p;"w}"#,
            r#"sqlserver://db.example\sales;databaseName=shop;user=app;password={p;"w}"#,
        ] {
            assert_eq!(shown(other), url, "{other}");
        }
        assert_eq!(parse("sqlserver://app@localhost:1500/shop").unwrap().config.get_addr(), "localhost:1500");
        assert!(!is_address("data/server=1/shop.db"));
    }
}
