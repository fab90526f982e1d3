//! The source's schema.

use super::{Connection, Error};
use crate::proto::{DescribeTablesRequest, SchemaOverview, TableSchema, lcr_service_client::LcrServiceClient};

/// A table with tens of thousands of partitions is one message.
const LARGEST_MESSAGE: usize = 256 << 20;

impl Connection {
    pub(crate) async fn describe_tables(
        &self,
        request: DescribeTablesRequest,
    ) -> Result<(SchemaOverview, Vec<TableSchema>), Error> {
        let mut client = LcrServiceClient::new(self.connect().await?).max_decoding_message_size(LARGEST_MESSAGE);
        let mut responses = client.describe_tables(request).await?.into_inner();
        let mut overview = None;
        let mut tables = Vec::new();
        while let Some(response) = responses.message().await? {
            overview = overview.or(response.overview);
            tables.extend(response.table);
        }
        Ok((overview.unwrap_or_default(), tables))
    }
}
