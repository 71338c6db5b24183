//! The attributes of a request that are costly to get: its token's claims and its body's fields.

use std::sync::Arc;

use crate::content::Content;
use crate::jwt::{Claims, TokenError};

/// The default is that of a request with no token and no body.
#[derive(Default)]
pub struct Attributes {
    pub token: Token,
    pub body: BodyState,
}

#[derive(Default)]
pub enum Token {
    #[default]
    None,
    Unchecked,
    Invalid(TokenError),
    Verified(Arc<Claims>),
}

#[derive(Default)]
pub enum BodyState {
    #[default]
    NoBody,
    Unread,
    /// The body is too large, compressed or otherwise unsupported.
    Unreadable,
    Read(Content),
}

impl Attributes {
    pub const NONE: &Self = &Self { token: Token::None, body: BodyState::NoBody };

    pub fn claims(&self) -> Option<&Claims> {
        match &self.token {
            Token::Verified(claims) => Some(claims),
            Token::None | Token::Unchecked | Token::Invalid(_) => None,
        }
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.body {
            BodyState::Read(content) => Some(content),
            _ => None,
        }
    }
}
