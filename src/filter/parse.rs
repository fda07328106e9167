//! Reads a filter from SQL's tokens, in one pass.
//!
//! sqlparser's own grammar is not used. It backtracks, which takes exponential time on nested NOTs, and it turns a
//! chain of ORs into a tree as deep as the chain is long.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use wildmatch::WildMatchPattern;

use super::error::FilterError::{self, Mismatch, Syntax};
use super::{Constant, Test};
use crate::format::typed;
use crate::model::{Column, Type};

type Result<T> = std::result::Result<T, FilterError>;

const FORMS: &str = "a filter compares columns with constants, by =, <>, <, >, IN, BETWEEN, LIKE and IS NULL, and \
                     joins those with AND, OR and NOT";
const LONGEST: usize = 100_000;
const DEEPEST: usize = 100;

pub(super) fn condition(text: &str, columns: &[Column]) -> Result<Test> {
    if text.len() > LONGEST {
        return Err(Syntax(format!("it is longer than {LONGEST} bytes")));
    }
    let mut reader = Reader {
        tokens: Parser::new(&GenericDialect).try_with_sql(text).map_err(|error| Syntax(error.to_string()))?,
        columns,
    };
    let test = reader.any_of(0)?;
    let rest = reader.tokens.peek_token();
    if rest != Token::EOF {
        return Err(Syntax(format!("it goes on at `{rest}`; {FORMS}")));
    }
    Ok(test)
}

/// A comparison operator, as the orders of its left side to its right for which it is true.
struct Operator {
    orders: &'static [Ordering],
    /// The same, with the two sides swapped.
    swapped: &'static [Ordering],
}

struct Reader<'a> {
    tokens: Parser<'a>,
    columns: &'a [Column],
}

impl Reader<'_> {
    fn any_of(&mut self, depth: usize) -> Result<Test> {
        self.joined(Keyword::OR, |reader| reader.joined(Keyword::AND, |reader| reader.term(depth)))
    }

    fn joined(&mut self, by: Keyword, part: impl Fn(&mut Self) -> Result<Test>) -> Result<Test> {
        let mut parts = vec![part(self)?];
        while self.tokens.parse_keyword(by) {
            parts.push(part(self)?);
        }
        Ok(match by {
            _ if parts.len() == 1 => parts.remove(0),
            Keyword::OR => Test::Or(parts),
            _ => Test::And(parts),
        })
    }

    fn term(&mut self, depth: usize) -> Result<Test> {
        if depth > DEEPEST {
            return Err(Syntax(format!("its parentheses and NOTs are nested more than {DEEPEST} deep")));
        }
        if self.tokens.parse_keyword(Keyword::NOT) {
            Ok(self.term(depth + 1)?.negated())
        } else if self.tokens.consume_token(&Token::LParen) {
            let inner = self.any_of(depth + 1)?;
            self.expect(&Token::RParen)?;
            Ok(inner)
        } else if self.is_at_column() {
            let column = self.column()?;
            self.predicate(column)
        } else {
            let constant = self.constant()?;
            let operator = self.operator().ok_or_else(|| self.unexpected("a comparison"))?;
            let column = self.column()?;
            self.comparison(column, operator.swapped, constant)
        }
    }

    /// Reads the rest of a condition that began with `column`.
    fn predicate(&mut self, column: usize) -> Result<Test> {
        if let Some(operator) = self.operator() {
            return self.compared(column, operator.orders);
        }
        let is = self.tokens.parse_keyword(Keyword::IS);
        let negated = self.tokens.parse_keyword(Keyword::NOT);
        let test = if (is || negated) && self.tokens.parse_keyword(Keyword::NULL) {
            Test::Null(column)
        } else if is {
            return Err(self.unexpected("NULL"));
        } else if self.tokens.parse_keyword(Keyword::IN) {
            self.expect(&Token::LParen)?;
            let mut equal = vec![self.compared(column, &[Equal])?];
            while self.tokens.consume_token(&Token::Comma) {
                equal.push(self.compared(column, &[Equal])?);
            }
            self.expect(&Token::RParen)?;
            Test::Or(equal)
        } else if self.tokens.parse_keyword(Keyword::BETWEEN) {
            let low = self.compared(column, &[Greater, Equal])?;
            if !self.tokens.parse_keyword(Keyword::AND) {
                return Err(self.unexpected("AND"));
            }
            Test::And(vec![low, self.compared(column, &[Less, Equal])?])
        } else if self.tokens.parse_keyword(Keyword::LIKE) {
            let (Constant::Text(pattern) | Constant::Number(pattern)) = self.constant()?;
            Test::Like(column, WildMatchPattern::new(&pattern))
        } else {
            let next = self.tokens.peek_token().token;
            let ends = matches!(next, Token::EOF | Token::RParen)
                || matches!(next, Token::Word(word) if [Keyword::AND, Keyword::OR].contains(&word.keyword));
            if !ends || negated {
                return Err(self.unexpected("a comparison"));
            }
            // A column alone is true unless it is zero.
            self.comparison(column, &[Equal], Constant::Number("0".into()))?.negated()
        };
        Ok(if negated { test.negated() } else { test })
    }

    /// Reads a comparison operator, if one comes next.
    fn operator(&mut self) -> Option<Operator> {
        let (orders, swapped): (&[_], &[_]) = match self.tokens.peek_token().token {
            Token::Eq | Token::DoubleEq => (&[Equal], &[Equal]),
            Token::Neq => (&[Less, Greater], &[Less, Greater]),
            Token::Lt => (&[Less], &[Greater]),
            Token::Gt => (&[Greater], &[Less]),
            Token::LtEq => (&[Less, Equal], &[Greater, Equal]),
            Token::GtEq => (&[Greater, Equal], &[Less, Equal]),
            _ => return None,
        };
        self.tokens.advance_token();
        Some(Operator { orders, swapped })
    }

    fn is_at_column(&self) -> bool {
        let is_constant = |keyword| [Keyword::TRUE, Keyword::FALSE, Keyword::NULL].contains(keyword);
        matches!(&self.tokens.peek_token_ref().token, Token::Word(word) if !is_constant(&word.keyword))
    }

    fn column(&mut self) -> Result<usize> {
        if !self.is_at_column() {
            return Err(self.unexpected("a column"));
        }
        let name = self.tokens.parse_identifier().map_err(|error| Syntax(error.to_string()))?.value;
        if self.tokens.peek_token() == Token::LParen {
            return Err(Syntax(format!("it calls the function {name}; {FORMS}")));
        }
        let exact = self.columns.iter().position(|column| column.name == name);
        let found = exact.or_else(|| self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(&name)));
        found
            .filter(|index| !self.columns[*index].partial)
            .ok_or_else(|| Mismatch(format!("no captured column is named {name}")))
    }

    fn constant(&mut self) -> Result<Constant> {
        let sign = if self.tokens.consume_token(&Token::Minus) { "-" } else { "" };
        let constant = match self.tokens.peek_token().token {
            Token::Number(number, _) => Constant::Number(format!("{sign}{number}")),
            Token::Word(word) if word.keyword == Keyword::TRUE => Constant::Number(format!("{sign}1")),
            Token::Word(word) if word.keyword == Keyword::FALSE => Constant::Number("0".into()),
            Token::Word(_) => return Err(self.unexpected("a constant")),
            _ => {
                let unexpected = self.tokens.peek_token().token;
                let text = self.tokens.parse_value().ok().and_then(|value| value.into_string());
                let text = text.filter(|_| sign.is_empty()).ok_or_else(|| misplaced(&unexpected, "a constant"))?;
                return Ok(Constant::Text(text));
            }
        };
        self.tokens.advance_token();
        Ok(constant)
    }

    /// Compares the column with the constant that comes next.
    fn compared(&mut self, index: usize, orders: &'static [Ordering]) -> Result<Test> {
        let constant = self.constant()?;
        self.comparison(index, orders, constant)
    }

    fn comparison(&self, index: usize, orders: &'static [Ordering], constant: Constant) -> Result<Test> {
        let column = &self.columns[index];
        let of = Type::of(column);
        let (Constant::Text(text) | Constant::Number(text)) = &constant;
        let is_number =
            matches!(of, Type::Boolean | Type::Integer | Type::Unsigned | Type::Real | Type::Double | Type::Decimal(_));
        let suits = match of {
            _ if column.array => false,
            _ if is_number => typed::Digits::parse(text).is_some(),
            Type::Text | Type::Json(_) | Type::Any => true,
            Type::Binary => false,
            _ => typed::from_text(text, of).is_some(),
        };
        if !suits {
            return Err(Mismatch(format!("{} ({}) cannot be compared with `{text}`", column.name, column.declared)));
        }
        Ok(Test::Compare(index, of, orders, if is_number { Constant::Number(text.clone()) } else { constant }))
    }

    fn expect(&mut self, token: &Token) -> Result<()> {
        if !self.tokens.consume_token(token) {
            return Err(self.unexpected(&format!("`{token}`")));
        }
        Ok(())
    }

    fn unexpected(&self, wanted: &str) -> FilterError {
        misplaced(&self.tokens.peek_token_ref().token, wanted)
    }
}

fn misplaced(found: &Token, wanted: &str) -> FilterError {
    Syntax(match found {
        Token::EOF => format!("it ends where {wanted} belongs; {FORMS}"),
        found => format!("it has `{found}` where {wanted} belongs; {FORMS}"),
    })
}
