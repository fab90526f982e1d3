//! Sending a dictionary snapshot to the server, a piece at a time.

use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::{fs::File, io::AsyncReadExt, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::reply;
use crate::{
    client::Channel,
    error::{Error, IoContext, Result},
    proto::{
        DictionarySnapshot, UploadDictionaryRequest, capture_service_client::CaptureServiceClient,
        dictionary_snapshot::Content,
    },
};

const PIECE_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 2 << 30;

pub async fn upload(server: &mut CaptureServiceClient<Channel>, path: &Path) -> Result<DictionarySnapshot> {
    let reading = || format!("read the dictionary {}", path.display());
    let mut file = File::open(path).await.doing(reading)?;
    let length = file.metadata().await.doing(reading)?.len();
    if length > MAX_BYTES {
        return Err(Error::invalid(format!("{} is larger than the 2 GiB that a dictionary may be", path.display())));
    }
    // Drawn only on a terminal.
    let style = ProgressStyle::with_template("Uploading the dictionary {wide_bar} {bytes}/{total_bytes}");
    let progress = ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));

    let (sender, pieces) = mpsc::channel(2);
    let read = async move {
        loop {
            let mut data = Vec::new();
            let count = (&mut file).take(PIECE_BYTES).read_to_end(&mut data).await.doing(reading)?;
            progress.inc(count as u64);
            if count == 0 || sender.send(UploadDictionaryRequest { data }).await.is_err() {
                return Ok(());
            }
        }
    };
    let send = async { reply(server.upload_dictionary(ReceiverStream::new(pieces)).await) };
    // A read that fails also fails the whole, so a part of the file is never taken for all of it.
    let ((), uploaded) = tokio::try_join!(read, send)?;
    Ok(DictionarySnapshot { content: Some(Content::UploadId(uploaded.upload_id)) })
}
