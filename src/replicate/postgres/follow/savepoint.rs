//! Changes that the destination may refuse without that ending the transaction.

use crate::{
    error::{Class, Result},
    replicate::postgres::database::Database,
};

/// The inner error is a refusal, after which nothing has changed. An outage is the outer one.
pub async fn attempt(
    database: &mut Database,
    change: impl AsyncFnOnce(&mut Database) -> Result<()>,
) -> Result<Result<()>> {
    database.define("SAVEPOINT follow").await?;
    let outcome = match change(database).await {
        Ok(()) => database.settle().await,
        failed => failed,
    };
    match outcome {
        Err(error) if error.class() == Class::Unavailable => return Err(error),
        Err(_) => {
            // What was sent after the failure has failed too.
            while database.settle().await.is_err() {}
            database.define("ROLLBACK TO follow").await?;
            database.forget_prepared();
        }
        Ok(()) => {}
    }
    database.define("RELEASE follow").await?;
    Ok(outcome)
}

/// As [`attempt`], for statements that stand or fall together.
pub async fn run(database: &mut Database, statements: &[String]) -> Result<Result<()>> {
    attempt(database, async |database| define_all(database, statements).await).await
}

pub async fn define_all(database: &mut Database, statements: &[String]) -> Result<()> {
    for statement in statements {
        database.define(statement).await?;
    }
    Ok(())
}
