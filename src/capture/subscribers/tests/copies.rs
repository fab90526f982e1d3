use super::*;
use crate::{
    capture::subscribers::copy::CopyStream,
    error::Reason,
    pipeline::{
        Copier, CopyRange, CopyRequest, CopyScns, CopySnapshot, Database, Output, Run, Source, Supervisor, TableSize,
    },
    proto::{CopyCompletion, CopyPart, CopyTablesRequest, DictionaryVersion, Finding, TableDefinition, TableName},
    rules::{Catalog, Rules},
};

const COPY_SCN: Scn = 20;

/// Has the tables S.A and S.B, and copies each as one run of over 4 MiB.
#[derive(Clone, Copy)]
struct TwoTables {
    fails_at_the_end: bool,
}

impl Catalog for TwoTables {
    fn table(&self, _: &str, name: &str) -> Option<Arc<TableDefinition>> {
        Some(Arc::new(TableDefinition { object_owner: "S".into(), object_name: name.into(), ..Default::default() }))
    }

    fn names(&self) -> Vec<TableName> {
        vec![TableName::new("S", "A"), TableName::new("S", "B")]
    }

    fn scope(&self) -> Option<Vec<String>> {
        None
    }
}

impl Copier for TwoTables {
    fn copy(&self, request: &CopyRequest, send: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<CopyScns> {
        for (_, name) in &request.tables {
            send(chunk(&transaction(1, vec![row(&name.repeat(900_000)); 5])[..5]).run)?;
        }
        if self.fails_at_the_end {
            Err(Error::new(Class::Unavailable, Reason::PostgresUnavailable, ""))
        } else {
            Ok(COPY_SCN.into())
        }
    }

    fn snapshot(&self, _: &CopyRequest) -> Result<Box<dyn CopySnapshot>> {
        Ok(Box::new(*self))
    }
}

impl CopySnapshot for TwoTables {
    fn scn(&self) -> Scn {
        COPY_SCN
    }

    fn sizes(&self) -> &[TableSize] {
        const A: TableSize = TableSize { object_id: 1, estimated_rows: 5, bytes: 9, is_splittable: true };
        &[A, TableSize { is_splittable: false, ..A }]
    }

    fn read(
        &self,
        tables: &[(String, String)],
        _: CopyRange,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.copy(&copy_of(tables), send).map(drop)
    }
}

#[rustfmt::skip]
impl Source for TwoTables {
    fn catalog(&self, _: Option<Scn>) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(*self))
    }

    fn copier(&self) -> Option<&dyn Copier> { Some(self) }
    fn database(&self) -> Database { unreachable!() }
    fn dictionary_versions(&self) -> Result<Vec<DictionaryVersion>> { unreachable!() }
    fn prune(&self, _: Scn) -> Result<()> { unreachable!() }
    fn add_capture(&self, _: &str, _: Option<Scn>) -> Result<Scn> { unreachable!() }
    fn check_start(&self, _: Scn, _: Scn) -> Result<()> { unreachable!() }
    fn check(&self, _: &str, _: &Rules) -> Result<Vec<Finding>> { unreachable!() }
    fn run(&self, _: Run, _: &mut Output, _: &mut dyn Supervisor) -> Result<()> { unreachable!() }
}

fn copy_of(tables: &[(String, String)]) -> CopyRequest {
    CopyRequest {
        capture_id: String::new(),
        rules: Arc::new(Rules::everything()),
        tables: tables.to_vec(),
        tolerance: Default::default(),
        start_scn: 0,
        rules_scn: 0,
        dictionary_scn: Scn::MAX,
    }
}

fn start(subscribers: &Arc<Subscribers>, request: CopyTablesRequest, fails_at_the_end: bool) -> Result<CopyStream> {
    let request = CopyTablesRequest { subscriber: "s".into(), create_subscriber: true, ..request };
    subscribers.copy(request, Arc::new(TwoTables { fails_at_the_end }), copy_of(&[]), RUNTIME.handle().clone())
}

fn finish(mut copy: CopyStream) -> Result<(usize, CopyCompletion)> {
    let mut rows = 0;
    loop {
        match RUNTIME.block_on(copy.next())? {
            Delivery::Lcrs(response) => rows += decode(&response).len(),
            Delivery::Other(other) => return Ok((rows, other.completion.unwrap())),
        }
    }
}

fn only(name: &str) -> CopyTablesRequest {
    let tables = vec![TableName { object_owner: "S".into(), object_name: name.into() }];
    CopyTablesRequest { tables, ..Default::default() }
}

#[test]
fn the_stream_goes_on_from_a_finished_copy() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let [dropped, created] = [(5, "DROPPED"), (15, "CREATED")].map(|(scn, table)| transaction(scn, [row(table)]));
    let [a, b, c] = [10, 20, 21].map(|scn| transaction(scn, [row("A"), row("B")]));
    enqueue(&subscribers, &[&dropped, &a]);
    subscribers.queue().start_writing(0, Arc::default()).unwrap().1.scanned(12).unwrap();

    let (rows, completion) = finish(start(&subscribers, CopyTablesRequest::default(), false).unwrap()).unwrap();
    assert_eq!((rows, completion.scn), (10, COPY_SCN));
    assert_eq!(subscribers.get("s").unwrap().instantiations, completion.instantiations);
    enqueue(&subscribers, &[&created, &b, &c]);
    assert_eq!(drain(&mut subscribers.subscribe(&request("s", "")).unwrap()).0, positions(&[created, c].concat()));
}

#[test]
fn only_a_finished_copy_stores_instantiation_scns() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    assert_eq!(start(&subscribers, only("C"), false).err().unwrap().reason(), Reason::TableNotCaptured);
    assert_eq!(
        finish(start(&subscribers, only("A"), true).unwrap()).unwrap_err().reason(),
        Reason::PostgresUnavailable
    );

    let abandoned = start(&subscribers, only("A"), false).unwrap();
    drop(abandoned);
    crate::queue::tests::wait_until(|| !subscribers.get("s").unwrap().connected);

    let replaced = start(&subscribers, only("A"), false).unwrap();
    let kept = start(&subscribers, CopyTablesRequest { client_keeps_instantiations: true, ..only("A") }, false);
    assert_eq!(finish(replaced).unwrap_err().reason(), Reason::StreamReplaced);
    assert_eq!(finish(kept.unwrap()).unwrap().1.instantiations, [instantiation("S", "A", COPY_SCN)]);
    assert_eq!(subscribers.get("s").unwrap().instantiations, []);

    assert_eq!(finish(start(&subscribers, only("B"), false).unwrap()).unwrap().0, 5);
    assert_eq!(subscribers.get("s").unwrap().instantiations, [instantiation("S", "B", COPY_SCN)]);
}

#[test]
fn parts_are_read_within_bounds_while_their_plan_is_open() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let mut holder = start(&subscribers, CopyTablesRequest { plan: true, ..Default::default() }, false).unwrap();
    let Ok(Delivery::Other(response)) = RUNTIME.block_on(holder.next()) else { panic!("no plan") };
    let plan = response.plan.unwrap();
    let part = |table, range, range_count| {
        let part = Some(CopyPart { plan_id: plan.id.clone(), table, range, range_count, binary: None });
        start(&subscribers, CopyTablesRequest { part, ..Default::default() }, false)
    };
    let (rows, completion) = finish(part(1, 0, 0).unwrap()).unwrap();
    assert_eq!((rows, completion.instantiations), (5, vec![instantiation("S", "B", COPY_SCN)]));
    for (table, range, range_count) in [(2, 0, 1), (0, 2, 2), (0, 0, 1025), (1, 0, 2)] {
        assert_eq!(part(table, range, range_count).err().unwrap().reason(), Reason::InvalidArgument);
    }
    // A detached copy leaves the plan open.
    finish(start(&subscribers, CopyTablesRequest { detached: true, ..only("A") }, false).unwrap()).unwrap();
    assert_eq!(subscribers.get("s").unwrap().instantiations, []);

    let mut open: Vec<_> = (0..16).map(|range| part(0, range, 17).unwrap()).collect();
    assert_eq!(part(0, 16, 17).err().unwrap().reason(), Reason::TooManyStreams);
    let _stream = subscribers.subscribe(&request("s", "")).unwrap();
    assert_eq!(finish(open.remove(0)).unwrap_err().reason(), Reason::StreamReplaced);
    assert_eq!(part(0, 0, 1).err().unwrap().reason(), Reason::CopyStalled);
}
