//! Reads the SQL in a schema: SQLite keeps defaults, and an index's expressions and WHERE clause, only as text.
//!
//! Some of that text means one thing where it was written and another in a trigger, and is respelled here.

use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::Regex;

use crate::dialect::sql::{Sql, sql};

/// The names of the rowid, unless a column takes them.
pub(super) const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

/// Splits `text` into tokens. Each comment and each white space character becomes a space.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?s)--[^\n]*|/\*.*?(\*/|$)|[xX]?('[^']*')+|("[^"]*")+|(`[^`]*`)+|\[[^\]]*\]|\.?[0-9][0-9.]*\w*|([\w$]|[^\x00-\x7f])+|."#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let blank = |token: &str| token.starts_with("--") || token.starts_with("/*") || token.trim_ascii().is_empty();
    TOKEN.find_iter(text).map(move |token| if blank(token.as_str()) { " " } else { token.as_str() })
}

/// The parts of a `CREATE INDEX`, without comments or table names.
#[derive(Default)]
pub(super) struct IndexText {
    pub terms: Vec<String>,
    /// The WHERE clause of a partial index.
    pub filter: Option<String>,
}

pub(super) fn parse_index(definition: &str) -> IndexText {
    let mut tokens = tokens(definition);
    tokens.by_ref().find(|token| *token == "(");

    let mut terms = Vec::new();
    let mut term = Vec::new();
    let mut depth = 0;
    for token in tokens.by_ref() {
        if depth == 0 && matches!(token, "," | ")") {
            if let Some(last) = term.iter().rposition(|token| *token != " ")
                && ["asc", "desc"].iter().any(|order| str::eq_ignore_ascii_case(term[last], order))
            {
                term.truncate(last);
            }
            terms.push(unqualified(std::mem::take(&mut term)));
            if token == ")" {
                break;
            }
        } else {
            depth += i32::from(token == "(") - i32::from(token == ")");
            term.push(token);
        }
    }
    let filtered = tokens.by_ref().any(|token| token.eq_ignore_ascii_case("where"));
    IndexText { terms, filter: filtered.then(|| unqualified(tokens.collect())) }
}

/// The conditions of the CHECK constraints in a `CREATE TABLE`.
pub(super) fn parse_checks(definition: &str) -> Vec<String> {
    let mut tokens = tokens(definition);
    let mut checks = Vec::new();
    while tokens.any(|token| token.eq_ignore_ascii_case("check")) && tokens.any(|token| token == "(") {
        let mut depth = 1;
        let inside = tokens.by_ref().take_while(|token| {
            depth += i32::from(*token == "(") - i32::from(*token == ")");
            depth > 0
        });
        checks.push(unqualified(inside.collect()));
    }
    checks
}

/// Joins `tokens`, leaving out the names of schemas and tables. Beside a dot, even a string is a name.
fn unqualified(tokens: Vec<&str>) -> String {
    let mut kept = Vec::<String>::new();
    let mut after_dot = false;
    for token in tokens {
        let is_name = |at: &usize| word(&kept[*at]).is_some() || kept[*at].starts_with('\'');
        let before = kept.iter().rposition(|token| token != " ");
        match before.filter(|at| token == "." && is_name(at)) {
            Some(qualifier) => {
                kept.truncate(qualifier);
                after_dot = true;
            }
            None => {
                kept.push(if after_dot && token.starts_with('\'') {
                    quoted(&unquoted(token), '"')
                } else {
                    token.into()
                });
                after_dot &= token == " ";
            }
        }
    }
    kept.concat().trim_ascii().to_owned()
}

/// The words in an expression, unquoted and in lower case. Its columns, functions and collations are among them.
pub(super) fn words(expression: &str) -> Vec<String> {
    tokens(expression).filter_map(word).collect()
}

pub(super) fn is_one_statement(text: &str) -> bool {
    tokens(text).all(|token| token != ";")
}

/// Whether the affinity or the collation of a column can make a difference to `expression`.
pub(super) fn compares(expression: &str) -> bool {
    const COMPARING: [&str; 10] = ["=", "<", ">", "is", "in", "between", "case", "nullif", "min", "max"];
    let text = tokens(expression).filter(|token| *token != " ").join(" ").to_ascii_lowercase();
    let text = text.replace("is not null", "").replace("is null", "").replace("- > >", "").replace("- >", "");
    tokens(&text).any(|token| COMPARING.contains(&token))
}

/// A column's default as an expression. A lone name there, quoted or not, is a string.
pub(super) fn default_value(text: &str) -> Sql {
    let spaced = tokens(text).join("");
    let text = spaced.trim_ascii();
    match text.to_ascii_lowercase().as_str() {
        "true" => sql!("1"),
        "false" => sql!("0"),
        "null" | "current_date" | "current_time" | "current_timestamp" => Sql::trusted(text),
        _ if tokens(text).exactly_one().is_ok_and(|token| word(token).is_some()) => {
            Sql::trusted(quoted(&unquoted(text), '\''))
        }
        _ => Sql::trusted(text),
    }
}

/// Puts single quotes on the double-quoted words that name nothing. SQLite reads such words as strings in any index,
/// but in a trigger only on connections that allow it.
pub(super) fn with_plain_strings(expression: &str, is_column: impl Fn(&str) -> bool) -> Sql {
    let tokens = tokens(expression).collect_vec();
    let is_string = |at: usize| {
        let before = tokens[..at].iter().rfind(|token| **token != " ").copied().unwrap_or_default();
        let after = tokens[at + 1..].iter().find(|token| **token != " ").copied().unwrap_or_default();
        let names_another_thing =
            after == "(" || ["collate", "as"].iter().any(|word| before.eq_ignore_ascii_case(word));
        tokens[at].starts_with('"') && !names_another_thing && !is_column(&unquoted(tokens[at]))
    };
    let respell = |at: usize| if is_string(at) { quoted(&unquoted(tokens[at]), '\'') } else { tokens[at].to_owned() };
    Sql::trusted((0..tokens.len()).map(respell).join(""))
}

fn word(token: &str) -> Option<String> {
    let is_name = token.starts_with(|c: char| c.is_ascii_alphabetic() || !c.is_ascii() || "_\"`[".contains(c));
    let is_blob = token.starts_with(['x', 'X']) && token.ends_with('\'');
    (is_name && !is_blob).then(|| unquoted(token).to_ascii_lowercase())
}

fn unquoted(token: &str) -> String {
    let inner = token.get(1..token.len() - 1);
    match (token.chars().next(), inner) {
        (Some(quote @ ('"' | '`' | '\'')), Some(inner)) => {
            inner.replace(&format!("{quote}{quote}"), &quote.to_string())
        }
        (Some('['), Some(inner)) => inner.to_owned(),
        _ => token.to_owned(),
    }
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_and_filter_are_found_among_quotes_and_comments() {
        let IndexText { terms, filter } = parse_index(
            "CREATE UNIQUE INDEX \"i(\" ON [t,] (substr(\"A\"\"b\", 1, 2) DESC /* ), */, c || ',)' COLLATE nocase) \
             WHERE \"t,\".d BETWEEN .5 AND .7 AND main.t.e < 1.5 AND 't,'.'f' -- end",
        );
        assert_eq!(terms, ["substr(\"A\"\"b\", 1, 2)", "c || ',)' COLLATE nocase"]);
        assert_eq!(words(&terms[0]), ["substr", "a\"b"]);
        assert_eq!(filter.unwrap(), "d BETWEEN .5 AND .7 AND e < 1.5 AND \"f\"");
    }

    #[test]
    fn a_default_has_the_value_that_sqlite_gives_it() {
        let db = rusqlite::Connection::open_in_memory().unwrap();
        let defaults = [
            "active",
            "Été",
            "\"a\"\"'b\"",
            "[a b]",
            "`a``b`",
            "indexed",
            "TRUE",
            "(false)",
            "\"true\"",
            "null",
            "x'00'",
            "(1 -- one\n)",
            "- /* minus */ 5",
            ".5",
            "1e-3",
            "0x10",
            "'it''s'",
            "('a' || 'b')",
            "\"\"",
        ];
        for default in defaults {
            let create = format!("DROP TABLE IF EXISTS t; CREATE TABLE t (a DEFAULT {default}, \"true\", active)");
            db.execute_batch(&format!("{create}; INSERT INTO t DEFAULT VALUES")).unwrap();
            let text: String = db.query_row("SELECT dflt_value FROM pragma_table_info('t')", [], |r| r.get(0)).unwrap();
            let same = format!("SELECT a IS coalesce(NULL, {}) FROM t", default_value(&text));
            assert_eq!(db.query_row(&same, [], |row| row.get(0)), Ok(true), "{default}");
        }
    }

    #[test]
    fn only_double_quotes_that_name_nothing_become_strings() {
        let plain = with_plain_strings(r#""lower"("a") = "it's" COLLATE "nocase""#, |name| name == "a");
        assert_eq!(plain.as_str(), r#""lower"("a") = 'it''s' COLLATE "nocase""#);
    }
}
