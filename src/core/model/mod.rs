//! Models: which table a class means, how its relations join, and redeeming tags for rows.

mod arguments;
mod filter;
mod identity;
mod inflect;
mod link;
mod load;
mod models;
mod record;
mod redeem;
mod relation;
mod schema;

pub use arguments::{Redeemed, Refusal, Wanted, conform, fingerprint};
pub use identity::Identity;
pub use link::{Link, Relation};
pub use models::Models;
pub use record::{Query, Record, Rows, in_order};
pub use redeem::Claim;
pub use schema::Model;
