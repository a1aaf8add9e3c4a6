//! The functions that the JVM calls with events.

use std::ffi::{c_char, c_uchar, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JNIEnv, jclass, jint, jmethodID, jobject};

use super::code::claimed_range;
use super::methods::decode;
use super::sys::{jthread, jvmtiAddrLocationMap, jvmtiEnv, jvmtiEventCallbacks};
use super::{Class, Jvmti, MethodId, MethodLoad};

/// Events arrive on many threads at once.
pub trait Listener: Sync {
    fn vm_init(&'static self);
    fn vm_death(&self);
    fn method_load(&self, load: &MethodLoad);
    /// `method` may be dead, and serves only for comparison.
    fn method_unload(&self, method: MethodId, address: u64);
    fn stub(&self, name: &str, code: Range<u64>);
    /// These two run while the world is stopped, so they must not wait for a lock or call the JVM.
    fn gc_start(&self);
    fn gc_finish(&self);
    /// Gives the address to bind the method to instead of `target`, if any.
    fn native_bind(&self, method: MethodId, target: u64) -> Option<u64>;
    fn class_prepare(&self, class: Class);
    /// Comes before the class changes.
    fn class_redefine(&self, class: Class);
    /// One of the above panicked.
    fn panicked(&self);
}

static LISTENER: OnceLock<&'static dyn Listener> = OnceLock::new();

impl Jvmti {
    /// Only the first listener counts.
    pub fn listen(self, listener: &'static dyn Listener) {
        let _ = LISTENER.set(listener);
    }
}

pub(super) fn table() -> jvmtiEventCallbacks {
    jvmtiEventCallbacks {
        VMInit: Some(vm_init),
        VMDeath: Some(vm_death),
        CompiledMethodLoad: Some(method_load),
        CompiledMethodUnload: Some(method_unload),
        DynamicCodeGenerated: Some(stub),
        GarbageCollectionStart: Some(gc_start),
        GarbageCollectionFinish: Some(gc_finish),
        NativeMethodBind: Some(native_bind),
        ClassPrepare: Some(class_prepare),
        ClassFileLoadHook: Some(class_file),
        // SAFETY: every field is an optional function pointer, for which zero is `None`.
        ..unsafe { std::mem::zeroed() }
    }
}

/// Keeps a panic from unwinding into the JVM.
fn deliver(event: impl FnOnce(&'static dyn Listener)) {
    if let Some(&listener) = LISTENER.get()
        && catch_unwind(AssertUnwindSafe(|| event(listener))).is_err()
    {
        let _ = catch_unwind(AssertUnwindSafe(|| listener.panicked()));
    }
}

extern "C" fn vm_init(_: *mut jvmtiEnv, _: *mut JNIEnv, _: jthread) {
    deliver(|listener| listener.vm_init());
}

extern "C" fn vm_death(_: *mut jvmtiEnv, _: *mut JNIEnv) {
    deliver(|listener| listener.vm_death());
}

unsafe extern "C" fn method_load(
    _: *mut jvmtiEnv,
    method: jmethodID,
    size: jint,
    address: *const c_void,
    map_length: jint,
    map: *const jvmtiAddrLocationMap,
    compile_info: *const c_void,
) {
    deliver(|listener| {
        // SAFETY: these are the event's own arguments, and the load does not outlive this call. The
        // agent listens only to HotSpot: OpenJ9 passes a struct of its own as `compile_info`.
        let load = unsafe {
            let map = super::code::slice(map, map_length);
            MethodLoad::new(
                MethodId::new(method),
                claimed_range(address, size),
                map,
                compile_info,
            )
        };
        listener.method_load(&load);
    });
}

extern "C" fn method_unload(_: *mut jvmtiEnv, method: jmethodID, address: *const c_void) {
    deliver(|listener| listener.method_unload(MethodId::new(method), address.addr() as u64));
}

unsafe extern "C" fn stub(
    _: *mut jvmtiEnv,
    name: *const c_char,
    address: *const c_void,
    size: jint,
) {
    deliver(|listener| {
        // SAFETY: this is the event's own argument, and the name does not outlive this call.
        let name = unsafe { decode(name) };
        listener.stub(&name, claimed_range(address, size));
    });
}

extern "C" fn gc_start(_: *mut jvmtiEnv) {
    deliver(|listener| listener.gc_start());
}

extern "C" fn gc_finish(_: *mut jvmtiEnv) {
    deliver(|listener| listener.gc_finish());
}

unsafe extern "C" fn native_bind(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    _: jthread,
    method: jmethodID,
    target: *mut c_void,
    replacement: *mut *mut c_void,
) {
    if target.is_null() || replacement.is_null() {
        return;
    }
    deliver(|listener| {
        if let Some(address) =
            listener.native_bind(MethodId::new(method), target.expose_provenance() as u64)
        {
            // SAFETY: the JVM passes this place for the address to bind to.
            unsafe { *replacement = ptr::with_exposed_provenance_mut(address as usize) };
        }
    });
}

extern "C" fn class_prepare(_: *mut jvmtiEnv, _: *mut JNIEnv, _: jthread, class: jclass) {
    deliver(|listener| listener.class_prepare(Class(class, PhantomData)));
}

extern "C" fn class_file(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    redefined: jclass,
    _loader: jobject,
    _name: *const c_char,
    _domain: jobject,
    _size: jint,
    _data: *const c_uchar,
    _new_size: *mut jint,
    _new_data: *mut *mut c_uchar,
) {
    if !redefined.is_null() {
        deliver(|listener| listener.class_redefine(Class(redefined, PhantomData)));
    }
}
