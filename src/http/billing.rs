//! Putting a request's charge right once the service has answered.

use std::sync::Arc;

use http::{Extensions, Response, StatusCode};

use crate::policy::Bill;
use crate::policy::config::Outcomes;
use crate::policy::judge::Billing;

/// How the layer itself charges by outcome. A policy's limits may do so too.
#[derive(Default)]
pub(super) struct BillTerms {
    pub(super) outcomes: Option<Arc<Outcomes>>,
    pub(super) shares_bill: bool,
}

impl BillTerms {
    #[inline]
    pub(super) fn billing(&self) -> Billing {
        if self.outcomes.is_some() || self.shares_bill {
            Billing::Always
        } else {
            Billing::AsNeeded
        }
    }

    pub(super) fn apply(&self, bill: &Bill, extensions: &mut Extensions) {
        self.outcomes.iter().for_each(|outcomes| bill.count(outcomes));
        if self.shares_bill {
            extensions.get_or_insert_default::<Bill>().join(bill);
        }
    }
}

/// The HTTP status that stands for the service's answer.
///
/// A gRPC call that fails before its first message has status 200 and its code in a header. That
/// is mapped as in `google/rpc/code.proto`.
pub(super) fn status_of<B, E>(answer: &Result<Response<B>, E>) -> u16 {
    const BY_GRPC_CODE: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    let Ok(response) = answer else { return 500 };
    match response.headers().get("grpc-status").filter(|_| response.status() == StatusCode::OK) {
        Some(code) => {
            let code = code.to_str().ok().and_then(|code| code.parse::<usize>().ok());
            code.and_then(|code| BY_GRPC_CODE.get(code).copied()).unwrap_or(500)
        }
        None => response.status().as_u16(),
    }
}
