//! What `sql!` cannot do as a declarative macro: reach the variables that a format string names.

use std::collections::BTreeSet;

use proc_macro::{Delimiter, Group, Ident, Punct, Spacing, TokenStream, TokenTree};

/// `checked_format!(check, "{a} {}", b)` is `format!("{a} {}", check(&b), a = check(&a))`.
///
/// A declarative macro must call it, so that each argument arrives as one token.
#[proc_macro]
pub fn checked_format(input: TokenStream) -> TokenStream {
    let mut arguments = input.into_iter().filter(|token| !matches!(token, TokenTree::Punct(_)));
    let (Some(check), Some(template)) = (arguments.next(), arguments.next().map(ungrouped)) else {
        panic!("give a function and a format string")
    };
    let checked = |value: TokenTree| [check.clone(), parenthesized([punctuation('&'), parenthesized([value])])];

    let mut output = vec![template.clone()];
    for argument in arguments {
        output.push(punctuation(','));
        output.extend(checked(argument));
    }
    for name in named_variables(&template.to_string()) {
        let variable = TokenTree::from(Ident::new(name, template.span()));
        output.extend([punctuation(','), variable.clone(), punctuation('=')]);
        output.extend(checked(variable));
    }
    let mut call: TokenStream = "::std::format!".parse().expect("it is valid Rust");
    call.extend([parenthesized(output)]);
    call
}

fn named_variables(template: &str) -> BTreeSet<&str> {
    let placeholders = template.split("{{").flat_map(|piece| piece.split('{').skip(1));
    let names = placeholders.filter_map(|placeholder| placeholder.split(['}', ':']).next());
    names.filter(|name| name.starts_with(|c: char| c.is_alphabetic() || c == '_')).collect()
}

fn ungrouped(token: TokenTree) -> TokenTree {
    match &token {
        TokenTree::Group(group) => group.stream().into_iter().next().map_or(token, ungrouped),
        _ => token,
    }
}

fn punctuation(mark: char) -> TokenTree {
    Punct::new(mark, Spacing::Alone).into()
}

fn parenthesized(tokens: impl IntoIterator<Item = TokenTree>) -> TokenTree {
    Group::new(Delimiter::Parenthesis, tokens.into_iter().collect()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_named_placeholders_are_variables() {
        assert!(super::named_variables("{{x}} {{{a}}} {} {0} {b:x} {:wide$} {a}").into_iter().eq(["a", "b"]));
    }
}
