//! OTLP profiles, decoded by OpenTelemetry's own package.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development::{
    Profile, ProfilesDictionary, Sample, ValueType,
};
use prost::Message;

use super::{Request, StoredProfile, gunzip, require};

pub fn decode(request: &Request) -> Result<Vec<StoredProfile>, String> {
    require(
        request.header("content-encoding") == "gzip",
        "the body is gzipped",
    )?;
    let bytes = gunzip(&request.body)?;
    let decoded =
        ExportProfilesServiceRequest::decode(&*bytes).map_err(|error| error.to_string())?;
    // A field that the package does not know, or knows as another type, would not come back.
    require(
        decoded.encode_to_vec().len() == bytes.len(),
        "every field is one of OTLP's",
    )?;
    let dictionary = decoded.dictionary.ok_or("there is a dictionary")?;
    check_dictionary(&dictionary)?;

    let mut stored = Vec::new();
    for of_resource in decoded.resource_profiles {
        let resource = of_resource.resource.ok_or("there is a resource")?;
        let labels: BTreeMap<_, _> = resource.attributes.iter().map(label_of).collect();
        require(
            labels.len() == resource.attributes.len(),
            "attributes differ",
        )?;
        for profile in of_resource
            .scope_profiles
            .iter()
            .flat_map(|scope| &scope.profiles)
        {
            require(profile.profile_id.len() == 16, "an id has 16 bytes")?;
            let has_value = |sample: &Sample| sample.values.len() == 1 && sample.stack_index > 0;
            require(
                profile.samples.iter().all(has_value),
                "a sample has a stack and a value",
            )?;
            stored.push(profile_of(profile, &dictionary, &labels));
        }
    }
    Ok(stored)
}

fn check_dictionary(dictionary: &ProfilesDictionary) -> Result<(), String> {
    fn starts_empty<Entry: Default + PartialEq>(table: &[Entry]) -> bool {
        table.first() == Some(&Entry::default())
    }
    let all_do = starts_empty(&dictionary.mapping_table)
        && starts_empty(&dictionary.location_table)
        && starts_empty(&dictionary.function_table)
        && starts_empty(&dictionary.link_table)
        && starts_empty(&dictionary.string_table)
        && starts_empty(&dictionary.attribute_table)
        && starts_empty(&dictionary.stack_table);
    require(all_do, "each table starts with an empty entry")
}

fn label_of(attribute: &KeyValue) -> (String, String) {
    let text = match attribute.value.clone().and_then(|any| any.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    (attribute.key.clone(), text)
}

fn profile_of(
    profile: &Profile,
    dictionary: &ProfilesDictionary,
    labels: &BTreeMap<String, String>,
) -> StoredProfile {
    let string = |position: i32| &*dictionary.string_table[position as usize];
    let type_of = |value_type: Option<ValueType>| {
        let value_type = value_type.unwrap_or_default();
        format!(
            "{}:{}",
            string(value_type.type_strindex),
            string(value_type.unit_strindex)
        )
    };
    let name_of = |&location: &i32| {
        let function = dictionary.location_table[location as usize].lines[0].function_index;
        string(dictionary.function_table[function as usize].name_strindex)
    };
    let stack_of = |sample: &Sample| {
        let locations = &dictionary.stack_table[sample.stack_index as usize].location_indices;
        let names: Vec<_> = locations.iter().rev().map(name_of).collect();
        (names.join(";"), sample.values[0])
    };
    StoredProfile {
        id: format!("{:x?}", profile.profile_id),
        labels: labels.clone(),
        kind: format!(
            "{}:{}",
            type_of(profile.sample_type),
            type_of(profile.period_type)
        ),
        start: profile.time_unix_nano,
        duration: profile.duration_nano,
        stacks: profile.samples.iter().map(stack_of).collect(),
    }
}
