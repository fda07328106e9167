//! Names as the command line takes them: dotted, quoted, or with wildcards.

use wildmatch::WildMatch;

/// One piece of a dotted name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Word {
    pub text: String,
    pub quoted: bool,
}

impl Word {
    pub fn is_pattern(&self) -> bool {
        !self.quoted && self.text.contains(['*', '?'])
    }

    /// Case is ignored unless `exactly` is set.
    pub fn matches(&self, name: &str, exactly: bool) -> bool {
        let fold = |text: &str| if exactly { text.to_owned() } else { text.to_lowercase() };
        if self.is_pattern() {
            WildMatch::new(&fold(&self.text)).matches(&fold(name))
        } else {
            fold(&self.text) == fold(name)
        }
    }
}

/// Splits at each `separator` outside quotes. The pieces keep their quotes.
pub(crate) fn split(text: &str, separator: char) -> Vec<&str> {
    let mut quote = None;
    let separates = |c: char| {
        match quote {
            None if matches!(c, '"' | '`') => quote = Some(c),
            Some(open) if open == c => quote = None,
            _ => {}
        }
        quote.is_none() && c == separator
    };
    text.split(separates).map(str::trim).collect()
}

pub(crate) fn words(text: &str, separator: char) -> Vec<Word> {
    let word = |piece: &str| {
        let unquoted = ["\"", "`"]
            .into_iter()
            .find_map(|quote| Some(piece.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote)));
        Word { quoted: unquoted.is_some(), text: unquoted.unwrap_or_else(|| piece.to_owned()) }
    };
    split(text, separator).into_iter().map(word).collect()
}
