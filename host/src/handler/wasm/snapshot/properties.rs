//! Tests that an instrumented module does what the original does, and that restoring undoes it all.

use std::sync::LazyLock;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, Elements, ExportKind,
    ExportSection, Function, FunctionSection, GlobalSection, GlobalType, HeapType,
    Instruction::{self, *},
    MemArg, MemorySection, MemoryType, RefType, TableSection, TableType, TypeSection, ValType,
};
use wasmtime::{Caller, Engine, Extern, Func, Instance, Module, Store, Trap};

use super::{
    instrument::{RESTORE, SAVE, instrument},
    memory::{Image, TrackedMemory},
    shadow::{self, BLOCK},
};

const SIZE: i32 = 64 << 10;
const SEGMENT: [u8; 3_000] = [0xa5; _];
/// No byte of it is zero or the segment's.
const PATTERN: i128 = 0x1112_1314_1516_1718_2122_2324_2526_2728;

static ENGINE: LazyLock<Engine> = LazyLock::new(Engine::default);

type Code = Vec<Instruction<'static>>;

/// A module whose `run` executes `code`. It has a parameter and a local, which must be preserved.
fn module(code: &[Instruction]) -> Vec<u8> {
    let mut module = wasm_encoder::Module::new();
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32], [ValType::I32]);
    let (minimum, maximum, shared) = (1, None, false);
    let table =
        TableType { element_type: RefType::FUNCREF, table64: false, minimum, maximum, shared };
    let memory = MemoryType { minimum, maximum, shared, memory64: false, page_size_log2: None };
    let global = GlobalType { val_type: ValType::I32, mutable: true, shared };
    let mut exports = ExportSection::new();
    exports.export("memory", ExportKind::Memory, 0).export("run", ExportKind::Func, 0);
    let mut data = DataSection::new();
    data.passive(SEGMENT).active(0, &ConstExpr::i32_const(2_000), SEGMENT);

    let mut run = Function::new([(1, ValType::I32)]);
    run.instructions().i32_const(1_000).local_set(1);
    for instruction in code {
        run.instruction(instruction);
    }
    run.instructions().local_get(0).local_get(1).i32_add().global_get(0).i32_add().end();
    module
        .section(&types)
        .section(FunctionSection::new().function(0))
        .section(TableSection::new().table(table))
        .section(MemorySection::new().memory(memory))
        .section(GlobalSection::new().global(global, &ConstExpr::i32_const(7)))
        .section(&exports)
        .section(ElementSection::new().passive(Elements::Functions([0].as_slice().into())))
        .section(&DataCountSection { count: 2 })
        .section(CodeSection::new().function(&run))
        .section(&data);
    module.finish()
}

/// An address or a length, mostly near the edge of a quarter of a block, where a flag could miss.
fn number(blocks: i32) -> impl Strategy<Value = i32> {
    let near_edge =
        (0..blocks * 4, -17..17).prop_map(|(part, step)| part * BLOCK as i32 / 4 + step);
    prop_oneof![3 => near_edge.prop_map(i32::abs), 1 => 0..blocks * BLOCK as i32]
}

fn store() -> impl Strategy<Value = Code> {
    (number(20), number(4)).prop_flat_map(|(address, offset)| {
        let memarg = MemArg { offset: offset as u64, align: 0, memory_index: 0 };
        let (short, long, wide) =
            (I32Const(PATTERN as i32), I64Const(PATTERN as i64), V128Const(PATTERN));
        let stores = vec![
            [short.clone(), I32Store(memarg)],
            [short.clone(), I32Store8(memarg)],
            [short, I32Store16(memarg)],
            [long.clone(), I64Store(memarg)],
            [long.clone(), I64Store8(memarg)],
            [long.clone(), I64Store16(memarg)],
            [long, I64Store32(memarg)],
            [F32Const(0.1.into()), F32Store(memarg)],
            [F64Const(0.1.into()), F64Store(memarg)],
            [wide.clone(), V128Store(memarg)],
            [wide.clone(), V128Store8Lane { memarg, lane: 1 }],
            [wide.clone(), V128Store16Lane { memarg, lane: 1 }],
            [wide.clone(), V128Store32Lane { memarg, lane: 1 }],
            [wide, V128Store64Lane { memarg, lane: 1 }],
        ];
        select(stores).prop_map(move |[value, store]| vec![I32Const(address), value, store])
    })
}

fn store_many() -> impl Strategy<Value = Code> {
    let instructions = vec![
        [I32Const(0x5a), MemoryFill(0)],
        [I32Const(2_000), MemoryCopy { src_mem: 0, dst_mem: 0 }],
        [I32Const(0), MemoryInit { mem: 0, data_index: 0 }],
    ];
    (number(20), number(5), select(instructions)).prop_map(|(address, length, [source, many])| {
        vec![I32Const(address), source, I32Const(length), many]
    })
}

fn change() -> impl Strategy<Value = Code> {
    let memarg = MemArg { offset: 0, align: 0, memory_index: 0 };
    prop_oneof![
        10 => store(),
        6 => store_many(),
        1 => Just(vec![I32Const(SIZE - 1), I32Const(1), I32Store8(memarg)]),
        1 => Just(vec![GlobalGet(0), I32Const(1), I32Add, GlobalSet(0)]),
        // It grows the memory, and then stores its size across the old end or near the new one.
        2 => (0..3, select(vec![SIZE - 2, SIZE + 9, 2 * SIZE - 4])).prop_map(move |(pages, at)| {
            let grow = [I32Const(pages), MemoryGrow(0), GlobalSet(0)];
            [&grow[..], &[I32Const(at), MemorySize(0), I32Const(-9), I32Mul, I32Store(memarg)]].concat()
        }),
    ]
}

/// An instance of the module, with its tracked memory if it is instrumented.
struct Running {
    store: Store<Option<TrackedMemory>>,
    instance: Instance,
}

impl Running {
    fn original(code: &[Instruction]) -> Self {
        Self::new(Store::new(&ENGINE, None), &module(code), &[])
    }

    fn instrumented(code: &[Instruction]) -> (Self, Image) {
        let shadow = Self::new(Store::new(&ENGINE, None), &shadow::module(None), &[]);
        let Self { mut store, instance } = shadow;
        let shadow = instance.get_memory(&mut store, shadow::MEMORY).unwrap();
        let grow = Func::wrap(&mut store, |mut caller: Caller<Option<TrackedMemory>>, pages| {
            caller.data().unwrap().grow(&mut caller, pages)
        });
        let instrumented = instrument(&module(code)).unwrap();
        let mut this = Self::new(store, &instrumented, &[shadow.into(), grow.into()]);
        let memory = this.instance.get_memory(&mut this.store, "memory").unwrap();
        let memory = *this.store.data_mut().insert(TrackedMemory::new(memory, shadow));
        this.call(SAVE);
        let image = memory.image(&mut this.store);
        (this, image)
    }

    fn new(mut store: Store<Option<TrackedMemory>>, module: &[u8], imports: &[Extern]) -> Self {
        let module = Module::from_binary(&ENGINE, module).unwrap();
        Self { instance: Instance::new(&mut store, &module, imports).unwrap(), store }
    }

    fn call(&mut self, name: &str) {
        let function = self.instance.get_func(&mut self.store, name).unwrap();
        function.call(&mut self.store, &[], &mut []).unwrap();
    }

    fn bytes(&mut self) -> Vec<u8> {
        let memory = self.instance.get_memory(&mut self.store, "memory").unwrap();
        match *self.store.data() {
            Some(tracked) => tracked.bytes((&mut self.store).into()).0.to_vec(),
            None => memory.data(&self.store).to_vec(),
        }
    }

    fn run(&mut self, parameter: i32) -> Result<i32, Trap> {
        let run = self.instance.get_typed_func(&mut self.store, "run").unwrap();
        run.call(&mut self.store, parameter).map_err(|error| error.downcast().unwrap())
    }

    fn restore(&mut self, image: &Image) -> wasmtime::Result<()> {
        self.call(RESTORE);
        self.store.data().unwrap().restore(&mut self.store, image, &mut Vec::new())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each case makes few changes, or the flag of one would hide that another set none.
    #[test]
    fn every_run_is_that_of_a_fresh_original(changes in vec(change(), 1..4)) {
        let code = changes.concat();
        let mut original = Running::original(&code);
        let (fresh, result, changed) = (original.bytes(), original.run(50_000), original.bytes());
        let (mut instrumented, image) = Running::instrumented(&code);
        for _ in 0..2 {
            prop_assert_eq!(instrumented.run(50_000), result);
            prop_assert!(instrumented.bytes() == changed, "the flags changed what it does");
            instrumented.restore(&image).unwrap();
            prop_assert!(instrumented.bytes() == fresh, "a change was left behind");
        }
    }
}

#[test]
fn hidden_pages_trap_like_the_end_of_memory_and_come_back_as_zeros() {
    let byte = MemArg { offset: 0, align: 0, memory_index: 0 };
    let (past, copy) = (|| I32Const(SIZE + 1), || MemoryCopy { src_mem: 0, dst_mem: 0 });
    for access in [
        vec![past(), I32Load8U(byte), GlobalSet(0)],
        vec![past(), past(), I32Store8(byte)],
        vec![past(), past(), I32Const(0), MemoryFill(0)],
        vec![I32Const(SIZE - 1), past(), I32Const(900), MemoryFill(0)],
        vec![past(), I32Const(0), I32Const(900), copy()],
        vec![I32Const(0), past(), I32Const(900), copy()],
        vec![past(), I32Const(0), I32Const(900), MemoryInit { mem: 0, data_index: 0 }],
    ] {
        // Its parameter is the number of pages to add first.
        let code = [&[LocalGet(0), MemoryGrow(0), Drop], &access[..]].concat();
        let (mut instrumented, image) = Running::instrumented(&code);
        for pages in [2, 0, 1, 0, 3] {
            let mut original = Running::original(&code);
            let expected = original.run(pages);
            assert_eq!(expected.is_err(), pages == 0);
            assert_eq!(instrumented.run(pages), expected, "{access:?}");
            assert!(instrumented.bytes() == original.bytes(), "{access:?}");
            instrumented.restore(&image).unwrap();
        }
    }
}

#[test]
fn change_to_a_table_or_a_segment_is_not_restored() {
    let (zero, null) = (|| I32Const(0), || RefNull(HeapType::FUNC));
    for code in [
        vec![zero(), null(), TableSet(0)],
        vec![null(), zero(), TableGrow(0), Drop],
        vec![zero(), null(), zero(), TableFill(0)],
        vec![zero(), zero(), zero(), TableCopy { src_table: 0, dst_table: 0 }],
        vec![zero(), zero(), zero(), TableInit { elem_index: 0, table: 0 }],
        vec![ElemDrop(0)],
        vec![DataDrop(0)],
    ] {
        let (mut instrumented, image) = Running::instrumented(&code);
        instrumented.run(0).unwrap();
        let refusal = instrumented.restore(&image).unwrap_err().to_string();
        assert_eq!(refusal, "a table or a segment has changed", "{code:?}");
    }
}

#[test]
fn module_cannot_address_the_flags_or_store_without_setting_one() {
    let store = |memory_index, store: fn(MemArg) -> Instruction<'static>| {
        let memarg = MemArg { offset: 0, align: 2, memory_index };
        instrument(&module(&[I32Const(0), I32Const(0), store(memarg)]))
    };
    assert!(store(0, I32Store).is_ok());
    assert!(store(1, I32Store).is_err());
    assert!(store(0, I32AtomicStore).is_err());
}
