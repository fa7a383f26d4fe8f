use std::sync::Arc;

use crate::Error;
use crate::read::{Pace, Scanner, Selection};

pub(super) fn scanner(
    _: &super::Bigtable,
    _: &Selection,
    _: &Arc<Pace>,
) -> Result<Arc<dyn Scanner>, Error> {
    Err(Error::Usage("this store cannot be read yet".into()))
}
