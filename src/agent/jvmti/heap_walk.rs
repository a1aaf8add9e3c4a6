//! Tagging objects, following the heap's references, and what it takes to tell which field a reference is in.

use std::ffi::c_void;
use std::ptr;

use jni::sys::{jfieldID, jint, jlong, jobject};

use super::foreign::{JvmtiArray, JvmtiString};
use super::{Capability, JClass, JMethodId, Jvmti, JvmtiError, WeakObject, call, sys};
use crate::agent::libraries::first_definition;
use crate::agent::thread::panics;

/// The modifier of a static field.
const STATIC: jint = 8;

/// An object without a tag has 0.
pub type Tag = u64;

/// Where a reference is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceKind {
    /// From an object to its class.
    Class,
    /// By JVMTI's index of the field.
    Field(u32),
    StaticField(u32),
    ArrayElement,
    /// From a class to its loader, its constants and the like.
    OfClass,
    Local(JMethodId),
    Thread,
    JniGlobal,
    OtherRoot,
}

#[derive(Clone, Copy, Debug)]
pub struct HeapReference {
    pub kind: ReferenceKind,
    /// The tags of the object that is referred to, and of the one that refers to it. A visitor may change both.
    pub tag: Tag,
    pub referrer_tag: Tag,
    /// The tags of their classes.
    pub class: Tag,
    pub referrer_class: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The JVM is to visit the object later, unless it has done so.
    Follow,
    Skip,
    Stop,
}

pub struct DeclaredField {
    pub name: String,
    pub is_static: bool,
    pub is_reference: bool,
}

/// A class as it is declared, with the classes that it derives from as `Id`s.
pub struct DeclaredClass<Id> {
    pub signature: String,
    pub superclass: Option<Id>,
    pub interfaces: Vec<Id>,
    /// In JVMTI's order. `None` for a class that is not prepared yet.
    pub fields: Option<Vec<DeclaredField>>,
}

/// A JVMTI environment of its own, since disposing of one is the only way to drop all tags without another pause.
/// It stays on its thread, which the JVM must know.
pub struct Tags {
    jvm: Jvmti,
    /// Global references, which the walk reports as roots.
    kept: Vec<jobject>,
}

impl Tags {
    pub fn new(jvm: Jvmti) -> Result<Self, JvmtiError> {
        let env = jvm.vm.get_env(sys::JVMTI_VERSION_1_2 as i32);
        let env = env.ok_or(JvmtiError::not_available("GetEnv"))?.cast();
        let tags = Self {
            jvm: Jvmti { env, vm: jvm.vm },
            kept: Vec::new(),
        };
        tags.jvm.add_capabilities(&[Capability::TagObjects])?;
        Ok(tags)
    }

    /// The class's tag. One that has none gets `new`.
    pub fn tag_class(&self, class: JClass, new: Tag) -> Option<Tag> {
        // SAFETY: this is a live reference.
        unsafe { self.tag(class.raw, new) }
    }

    /// The same for an object. `None` if it has been collected.
    pub fn tag_object(&self, object: &WeakObject, new: Tag) -> Option<Tag> {
        // SAFETY: the reference is valid, and JVMTI takes a weak one as it does any other.
        unsafe { self.tag(object.raw, new) }
    }

    /// # Safety
    /// `object` must be a valid reference.
    unsafe fn tag(&self, object: jobject, new: Tag) -> Option<Tag> {
        let mut tag = 0;
        // SAFETY: the caller vouches for the reference, and `tag` is a valid place for the result.
        unsafe { call!(self.jvm, GetTag, object, &mut tag) }.ok()?;
        if tag != 0 {
            return Some(tag as Tag);
        }
        // SAFETY: the caller vouches for the reference.
        unsafe { call!(self.jvm, SetTag, object, new as jlong) }.ok()?;
        Some(new)
    }

    /// The JVM reports no instance field of a `Class`, and one of them holds its `ClassValue`s. This makes a root
    /// of that field's map, and tags it. `None` if the class has no such values.
    pub fn keep_class_values(&mut self, class: JClass, new: Tag) -> Option<Tag> {
        let jvm = self.jvm;
        jvm.with_frame(|frame| {
            let jni = frame.jni;
            // SAFETY: this is the thread's own environment.
            let functions = unsafe { &(**jni).v1_2 };
            let (name, signature) = (c"classValueMap", c"Ljava/lang/ClassValue$ClassValueMap;");
            // SAFETY: `class` is a live reference, and both strings end in a NUL.
            let field = unsafe {
                let of_classes = (functions.GetObjectClass)(jni, class.raw);
                (functions.GetFieldID)(jni, of_classes, name.as_ptr(), signature.as_ptr())
            };
            frame.has_succeeded()?;
            // SAFETY: the id is that of a reference field of this live object.
            let map = frame.local(unsafe { (functions.GetObjectField)(jni, class.raw, field) })?;
            // SAFETY: `map` is a live reference.
            let global = unsafe { (functions.NewGlobalRef)(jni, map.raw) };
            self.kept.push(global);
            // SAFETY: the same holds here.
            unsafe { self.tag(map.raw, new) }
        })?
    }

    /// Stops the world, and shows `visit` the references of the roots and of each object that it follows. `visit` runs on
    /// a thread of the JVM's, and must not call the JVM. If it panics the walk ends, with an error.
    pub fn follow_references<Visit>(&self, visit: Visit) -> Result<(), JvmtiError>
    where
        Visit: FnMut(&mut HeapReference) -> Next + Send,
    {
        let callbacks = sys::jvmtiHeapCallbacks {
            heap_reference_callback: Some(on_reference::<Visit>),
            // SAFETY: every field is an optional function pointer, for which zero is `None`.
            ..unsafe { std::mem::zeroed() }
        };
        let mut visitor = Some(visit);
        let data = (&raw mut visitor).cast_const().cast();
        let (jvm, null) = (self.jvm, ptr::null_mut());
        // SAFETY: `data` is what the callback takes it for, and nothing else uses it until the call returns. The
        // nulls stand for any class, and for the roots.
        unsafe { call!(jvm, FollowReferences, 0, null, null, &callbacks, data) }?;
        let code = visitor.map_or(sys::JVMTI_ERROR_INTERNAL, |_| sys::JVMTI_ERROR_NONE);
        JvmtiError::check("FollowReferences", code)
    }
}

impl Jvmti {
    /// Whether less than a twentieth of the heap's limit is free, and less than 64 MB. The JVM must know the thread.
    pub fn is_heap_nearly_full(self) -> bool {
        let bytes_by = |name| {
            self.jni()?;
            let function: *const () = ptr::with_exposed_provenance(first_definition(name)?.0);
            // SAFETY: these are the functions behind `Runtime`'s methods. They take no argument, allocate nothing, and
            // may be called from native code on a thread that the JVM knows.
            Some(unsafe {
                std::mem::transmute::<*const (), unsafe extern "C" fn() -> jlong>(function)()
            })
        };
        match [c"JVM_MaxMemory", c"JVM_TotalMemory", c"JVM_FreeMemory"].map(bytes_by) {
            [Some(limit), Some(total), Some(free)] => {
                limit - total + free < (limit / 20).min(64 << 20)
            }
            _ => false,
        }
    }
}

impl Drop for Tags {
    fn drop(&mut self) {
        if let Some(jni) = self.jvm.jni() {
            for &global in &self.kept {
                // SAFETY: this is the thread's own environment, and only we hold the reference, which may be null.
                unsafe { ((**jni).v1_2.DeleteGlobalRef)(jni, global) };
            }
        }
        // SAFETY: the environment has no events, and no copy of it has left this type.
        let _ = unsafe { call!(self.jvm, DisposeEnvironment) };
    }
}

/// `data` must be an `Option<Visit>`, which a panic empties.
unsafe extern "C" fn on_reference<Visit: FnMut(&mut HeapReference) -> Next>(
    kind: sys::jvmtiHeapReferenceKind,
    info: *const sys::jvmtiHeapReferenceInfo,
    class: jlong,
    referrer_class: jlong,
    _size: jlong,
    tag: *mut jlong,
    referrer_tag: *mut jlong,
    _length: jint,
    data: *mut c_void,
) -> jint {
    // An object that refers to itself has one place for both tags, and leads nowhere new.
    if tag == referrer_tag {
        return 0;
    }
    // SAFETY: the JVM makes one call at a time with our data. The places of the tags are valid and distinct, and a
    // root has no referrer's.
    let (visitor, tag, referrer_tag) = unsafe {
        let visitor = &mut *data.cast::<Option<Visit>>();
        (visitor, &mut *tag, referrer_tag.as_mut())
    };
    let mut reference = HeapReference {
        // SAFETY: the JVM has passed these two together.
        kind: unsafe { kind_of(kind, info) },
        tag: *tag as Tag,
        referrer_tag: referrer_tag.as_deref().map_or(0, |&tag| tag as Tag),
        class: class as Tag,
        referrer_class: referrer_class as Tag,
    };
    let mut next = Next::Stop;
    if let Some(visit) = visitor
        && panics(|| next = visit(&mut reference))
    {
        *visitor = None;
    }
    *tag = reference.tag as jlong;
    if let Some(referrer_tag) = referrer_tag {
        *referrer_tag = reference.referrer_tag as jlong;
    }
    match next {
        Next::Follow => sys::JVMTI_VISIT_OBJECTS as jint,
        Next::Skip => 0,
        Next::Stop => sys::JVMTI_VISIT_ABORT as jint,
    }
}

/// # Safety
/// `info` must be what the JVM passes with `kind`.
unsafe fn kind_of(
    kind: sys::jvmtiHeapReferenceKind,
    info: *const sys::jvmtiHeapReferenceInfo,
) -> ReferenceKind {
    // SAFETY: each kind that reads `info` has one, and reads the member that JVMTI gives that kind.
    unsafe {
        match kind {
            sys::JVMTI_HEAP_REFERENCE_CLASS => ReferenceKind::Class,
            sys::JVMTI_HEAP_REFERENCE_FIELD => {
                ReferenceKind::Field((*info).field.as_ref().index as u32)
            }
            sys::JVMTI_HEAP_REFERENCE_ARRAY_ELEMENT => ReferenceKind::ArrayElement,
            sys::JVMTI_HEAP_REFERENCE_STATIC_FIELD => {
                ReferenceKind::StaticField((*info).field.as_ref().index as u32)
            }
            sys::JVMTI_HEAP_REFERENCE_STACK_LOCAL => {
                ReferenceKind::Local(JMethodId::new((*info).stack_local.as_ref().method))
            }
            sys::JVMTI_HEAP_REFERENCE_JNI_LOCAL => {
                ReferenceKind::Local(JMethodId::new((*info).jni_local.as_ref().method))
            }
            sys::JVMTI_HEAP_REFERENCE_THREAD => ReferenceKind::Thread,
            sys::JVMTI_HEAP_REFERENCE_JNI_GLOBAL => ReferenceKind::JniGlobal,
            // The kinds of roots begin with that one.
            ..sys::JVMTI_HEAP_REFERENCE_JNI_GLOBAL => ReferenceKind::OfClass,
            _ => ReferenceKind::OtherRoot,
        }
    }
}

impl Jvmti {
    /// `None` if the JVM does not tell, or `id_of` has no id for a class.
    pub fn declaration_of<Id>(
        self,
        class: JClass,
        mut id_of: impl FnMut(JClass) -> Option<Id>,
    ) -> Option<DeclaredClass<Id>> {
        let mut declared = DeclaredClass {
            signature: self.signature_of(class).ok()?.decode().into_owned(),
            superclass: None,
            interfaces: Vec::new(),
            fields: None,
        };
        if !self.is_prepared(class) {
            return Some(declared);
        }
        self.with_frame(|frame| {
            // SAFETY: this is the thread's own environment, and `class` is a live reference.
            let superclass = unsafe { ((**frame.jni).v1_2.GetSuperclass)(frame.jni, class.raw) };
            if !superclass.is_null() {
                declared.superclass = Some(id_of(JClass::new(superclass))?);
            }
            let (mut count, mut all) = (0, ptr::null_mut());
            let raw = class.raw;
            // SAFETY: `class` is a live reference, and both places for results are valid.
            unsafe { call!(self, GetImplementedInterfaces, raw, &mut count, &mut all) }.ok()?;
            // SAFETY: JVMTI has just allocated `count` references for us.
            let interfaces = unsafe { JvmtiArray::new(self, all, count) };
            for &interface in interfaces.as_slice() {
                declared.interfaces.push(id_of(JClass::new(interface))?);
            }
            Some(())
        })??;
        declared.fields = self.fields_of(class);
        Some(declared)
    }

    fn fields_of(self, class: JClass) -> Option<Vec<DeclaredField>> {
        let (mut count, mut ids) = (0, ptr::null_mut());
        // SAFETY: `class` is a live reference, and both places for results are valid.
        unsafe { call!(self, GetClassFields, class.raw, &mut count, &mut ids) }.ok()?;
        // SAFETY: JVMTI has just allocated `count` ids for us.
        let ids = unsafe { JvmtiArray::new(self, ids, count) };
        let describe = |&id: &jfieldID| {
            let (mut name, mut kind, mut modifiers) = (ptr::null_mut(), ptr::null_mut(), 0);
            let (class, unwanted) = (class.raw, ptr::null_mut());
            // SAFETY: the id is that of a field of this live class, and each place for a result is valid or null.
            // JVMTI allocates both strings for us.
            let (name, kind) = unsafe {
                call!(self, GetFieldModifiers, class, id, &mut modifiers).ok()?;
                call!(
                    self,
                    GetFieldName,
                    class,
                    id,
                    &mut name,
                    &mut kind,
                    unwanted
                )
                .ok()?;
                (JvmtiString::new(self, name), JvmtiString::new(self, kind))
            };
            Some(DeclaredField {
                name: name.decode().into_owned(),
                is_static: modifiers & STATIC != 0,
                is_reference: kind.decode().starts_with(['L', '[']),
            })
        };
        ids.as_slice().iter().map(describe).collect()
    }
}
