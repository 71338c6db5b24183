//! The rules file as tower middleware.

mod body;
mod reloader;
mod rules_layer;
mod service;

pub use self::body::ResponseBody;
pub use self::reloader::Error;
pub use self::rules_layer::RulesLayer;
pub use self::service::RulesService;
pub use crate::web::read_ahead::ReadAhead as RequestBody;
