//! The functions that the JVM calls with events.
//!
//! Each function wraps its arguments in safe types and calls a listener. Events arrive on many
//! threads at once.

use std::ffi::{c_char, c_uchar, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JNIEnv, jclass, jint, jlong, jmethodID, jobject};

use super::code::claimed_range;
use super::foreign::{borrow_array, borrow_string};
use super::newer::{CallbackTable, ThreadEventCallback};
use super::sys::{jthread, jvmtiAddrLocationMap, jvmtiEnv, jvmtiEventCallbacks};
use super::{JClass, JMethodId, JObject, JThread, Jvmti, JvmtiError, MethodLoad};
use crate::agent::thread::panics;
use crate::base::Address;

/// Takes the events about the JVM's life, its code, classes and threads.
pub trait VmListener: Sync {
    fn on_vm_init(&'static self);
    fn on_vm_death(&self);
    /// The handler of some event has panicked.
    fn on_panic(&self);

    fn on_method_load(&self, load: &MethodLoad);
    /// `method` may be dead, and serves only for comparison.
    fn on_method_unload(&self, method: JMethodId, address: Address);
    fn on_stub(&self, name: &str, code: Range<Address>);
    /// Gives the address to bind the method to instead of `target`, if any.
    fn on_native_bind(&self, method: JMethodId, target: Address) -> Option<Address>;

    // The world is stopped during a collection's events, so their handlers must not wait for a lock
    // or call the JVM.
    fn on_collection_start(&self);
    fn on_collection_finish(&self);

    fn on_class_prepare(&self, class: JClass);
    /// The class has not changed yet.
    fn on_class_redefinition(&self, class: JClass);

    // A thread's events run on that thread.
    fn on_thread_start(&self, thread: JThread);
    fn on_thread_end(&self, thread: JThread);
}

pub trait AllocationListener: Sync {
    fn on_sampled_allocation(&self, thread: JThread, object: JObject, size: u64);
}

pub trait LockListener: Sync {
    fn on_monitor_wait_start(&self, thread: JThread);

    /// The thread holds the monitor by now.
    fn on_monitor_wait_end(&self, thread: JThread, monitor: JObject);

    /// The listener must not call the JVM.
    fn on_park_start(&self);

    /// Whether it wants to hear of the ends of parks. It must not call the JVM for this either.
    fn follows_parks(&self) -> bool;

    fn on_park_end(&self);
}

/// Both events run on the carrier, while the virtual thread is mounted.
pub trait MountListener: Sync {
    fn on_mount(&self, thread: JThread);

    fn on_unmount(&self, thread: JThread);
}

pub struct Listeners {
    pub vm: &'static dyn VmListener,
    pub allocations: &'static dyn AllocationListener,
    pub locks: &'static dyn LockListener,
    pub mounts: &'static dyn MountListener,
    pub spans: &'static dyn super::SpanListener,
    pub classes: &'static dyn super::ClassRewriter,
}

static LISTENERS: OnceLock<Listeners> = OnceLock::new();

impl Jvmti {
    /// Only the first call counts.
    pub fn set_listeners(self, listeners: Listeners) {
        let _ = LISTENERS.set(listeners);
    }

    /// Turns the events of a `MountListener` on or off. They take the capability for virtual
    /// threads.
    pub fn switch_mount_events(self, is_on: bool) -> Result<(), JvmtiError> {
        // In this order, we never hear of a mount without hearing of its end.
        let mut events: [(&str, ThreadEventCallback); 2] = [
            (
                "com.sun.hotspot.events.VirtualThreadUnmount",
                virtual_thread_unmount,
            ),
            (
                "com.sun.hotspot.events.VirtualThreadMount",
                virtual_thread_mount,
            ),
        ];
        if !is_on {
            events.reverse();
        }
        for (id, callback) in events {
            self.switch_extension_event(id, is_on.then_some(callback))?;
        }
        Ok(())
    }
}

pub(super) fn table() -> CallbackTable {
    let named = jvmtiEventCallbacks {
        MonitorContendedEnter: Some(monitor_contended_enter),
        MonitorContendedEntered: Some(monitor_contended_entered),
        VMInit: Some(vm_init),
        VMDeath: Some(vm_death),
        CompiledMethodLoad: Some(compiled_method_load),
        CompiledMethodUnload: Some(compiled_method_unload),
        DynamicCodeGenerated: Some(dynamic_code_generated),
        GarbageCollectionStart: Some(garbage_collection_start),
        GarbageCollectionFinish: Some(garbage_collection_finish),
        NativeMethodBind: Some(native_method_bind),
        ThreadStart: Some(thread_start),
        ThreadEnd: Some(thread_end),
        ClassPrepare: Some(class_prepare),
        ClassFileLoadHook: Some(class_file_load_hook),
        // SAFETY: every field is an optional function pointer, for which zero is `None`.
        ..unsafe { std::mem::zeroed() }
    };
    CallbackTable::new(named, sampled_object_alloc as *const c_void)
}

/// Runs `handle` with the listeners, and keeps a panic from unwinding into the JVM.
pub(super) fn deliver(handle: impl FnOnce(&Listeners)) {
    if let Some(listeners) = LISTENERS.get()
        && panics(|| handle(listeners))
    {
        panics(|| listeners.vm.on_panic());
    }
}

extern "C" fn vm_init(_: *mut jvmtiEnv, _: *mut JNIEnv, _: jthread) {
    deliver(|to| to.vm.on_vm_init());
}

extern "C" fn vm_death(_: *mut jvmtiEnv, _: *mut JNIEnv) {
    deliver(|to| to.vm.on_vm_death());
}

unsafe extern "C" fn compiled_method_load(
    _: *mut jvmtiEnv,
    method: jmethodID,
    size: jint,
    address: *const c_void,
    map_length: jint,
    map: *const jvmtiAddrLocationMap,
    compile_info: *const c_void,
) {
    deliver(|to| {
        let method = JMethodId::new(method);
        let code = claimed_range(address, size);
        // SAFETY: these are the event's own arguments, and the slice does not outlive this call.
        let map = unsafe { borrow_array(map, map_length) };
        // SAFETY: the load does not outlive this call either. The agent listens only to HotSpot:
        // OpenJ9 passes a struct of its own as `compile_info`.
        let load = unsafe { MethodLoad::new(method, code, map, compile_info) };
        to.vm.on_method_load(&load);
    });
}

extern "C" fn compiled_method_unload(_: *mut jvmtiEnv, method: jmethodID, address: *const c_void) {
    let address = Address::from_usize(address.addr());
    deliver(|to| to.vm.on_method_unload(JMethodId::new(method), address));
}

unsafe extern "C" fn dynamic_code_generated(
    _: *mut jvmtiEnv,
    name: *const c_char,
    address: *const c_void,
    size: jint,
) {
    deliver(|to| {
        // SAFETY: this is the event's own argument, and the name does not outlive this call.
        let name = unsafe { borrow_string(name) };
        to.vm.on_stub(&name, claimed_range(address, size));
    });
}

extern "C" fn garbage_collection_start(_: *mut jvmtiEnv) {
    deliver(|to| to.vm.on_collection_start());
}

extern "C" fn garbage_collection_finish(_: *mut jvmtiEnv) {
    deliver(|to| to.vm.on_collection_finish());
}

unsafe extern "C" fn native_method_bind(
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
    let target = Address::from_usize(target.expose_provenance());
    deliver(|to| {
        if let Some(address) = to.vm.on_native_bind(JMethodId::new(method), target) {
            let function = ptr::with_exposed_provenance_mut(address.to_usize());
            // SAFETY: the JVM passes this place for the address to bind to.
            unsafe { *replacement = function };
        }
    });
}

extern "C" fn thread_start(_: *mut jvmtiEnv, _: *mut JNIEnv, thread: jthread) {
    deliver(|to| to.vm.on_thread_start(JThread::new(thread)));
}

extern "C" fn thread_end(_: *mut jvmtiEnv, _: *mut JNIEnv, thread: jthread) {
    deliver(|to| to.vm.on_thread_end(JThread::new(thread)));
}

extern "C" fn sampled_object_alloc(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    thread: jthread,
    object: jobject,
    _class: jclass,
    size: jlong,
) {
    deliver(|to| {
        to.allocations.on_sampled_allocation(
            JThread::new(thread),
            JObject::new(object),
            size.unsigned_abs(),
        );
    });
}

extern "C" fn monitor_contended_enter(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    thread: jthread,
    _monitor: jobject,
) {
    deliver(|to| to.locks.on_monitor_wait_start(JThread::new(thread)));
}

extern "C" fn monitor_contended_entered(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    thread: jthread,
    monitor: jobject,
) {
    deliver(|to| {
        to.locks
            .on_monitor_wait_end(JThread::new(thread), JObject::new(monitor));
    });
}

extern "C" fn virtual_thread_mount(_: *mut jvmtiEnv, _: *mut JNIEnv, thread: jthread) {
    deliver(|to| to.mounts.on_mount(JThread::new(thread)));
}

extern "C" fn virtual_thread_unmount(_: *mut jvmtiEnv, _: *mut JNIEnv, thread: jthread) {
    deliver(|to| to.mounts.on_unmount(JThread::new(thread)));
}

extern "C" fn class_prepare(_: *mut jvmtiEnv, _: *mut JNIEnv, _: jthread, class: jclass) {
    deliver(|to| to.vm.on_class_prepare(JClass::new(class)));
}

extern "C" fn class_file_load_hook(
    _: *mut jvmtiEnv,
    _: *mut JNIEnv,
    class_being_redefined: jclass,
    _loader: jobject,
    _name: *const c_char,
    _protection_domain: jobject,
    _class_data_len: jint,
    _class_data: *const c_uchar,
    _new_class_data_len: *mut jint,
    _new_class_data: *mut *mut c_uchar,
) {
    // The hook is also called for a class that is loaded for the first time.
    if !class_being_redefined.is_null() {
        deliver(|to| {
            to.vm
                .on_class_redefinition(JClass::new(class_being_redefined));
        });
    }
}
