//! Who is calling, and what they may do.

mod audit;
mod caller;
mod credentials;
mod layer;
mod permissions;
mod reach;
mod tls;

pub use self::{
    caller::{Caller, Role},
    credentials::{Credential, Credentials, Hidden, Proof},
    layer::Guard,
    reach::{Reach, Secret},
    tls::{Tls, TlsFiles},
};
