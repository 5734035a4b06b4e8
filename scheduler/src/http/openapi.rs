//! Builds the OpenAPI document from the endpoints' Rust types.

use axum::http::Method;
use blockx_common::Error;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

const CLIENT_ERROR_DESCRIPTION: &str = "Rejected: 400 invalid request, 401 missing or wrong token, 404 not found, \
    409 conflict with the current state, 413 body too large.";

/// Collects the operations of an API and the schemas that they reference.
pub struct OpenApiBuilder {
    paths: Value,
    schema_generator: SchemaGenerator,
}

impl OpenApiBuilder {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { paths: json!({}), schema_generator: settings.into_generator() }
    }

    /// Documents an endpoint. `Body` is ignored unless `has_body` is set.
    pub fn add_operation<Query: JsonSchema, Body: JsonSchema, Output: JsonSchema>(
        &mut self,
        method: &Method,
        path: &str,
        summary: &str,
        has_body: bool,
    ) {
        let mut parameters = describe_path_parameters(path);
        parameters.extend(self.describe_query_parameters::<Query>());
        let error_content = self.describe_content::<Error>();
        let mut operation = json!({
            "summary": summary,
            "parameters": parameters,
            "responses": {
                "200": {"description": "Success.", "content": self.describe_content::<Output>()},
                "4XX": {"description": CLIENT_ERROR_DESCRIPTION, "content": error_content},
                "503": {"description": "A service is unavailable. Retry the request.", "content": error_content},
            },
        });
        if has_body {
            operation["requestBody"] = json!({"required": true, "content": self.describe_content::<Body>()});
        }
        self.paths[path][method.as_str().to_lowercase()] = operation;
    }

    /// Returns the document. `description` is its introduction.
    pub fn build(mut self, description: &str) -> Value {
        let schemas = self.schema_generator.take_definitions(true);
        json!({
            "openapi": "3.1.0",
            "info": {"title": "BlockX", "version": env!("CARGO_PKG_VERSION"), "description": description},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        })
    }

    fn describe_content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schema_generator.subschema_for::<T>()}})
    }

    /// Returns a query parameter for each field of `Query`.
    fn describe_query_parameters<Query: JsonSchema>(&mut self) -> Vec<Value> {
        let query_schema = Query::json_schema(&mut self.schema_generator).to_value();
        let mut parameters = Vec::new();
        for (name, schema) in query_schema["properties"].as_object().into_iter().flatten() {
            parameters.push(json!({"name": name, "in": "query", "schema": remove_nullability(schema.clone())}));
        }
        parameters
    }
}

/// Returns a parameter for each `{name}` segment of `path`.
fn describe_path_parameters(path: &str) -> Vec<Value> {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let schema = json!({"type": "string", "minLength": 1});
    names.map(|name| json!({"name": name, "in": "path", "required": true, "schema": schema})).collect()
}

/// Removes `null` from an optional field's types and default. A query parameter can be absent, but not null.
fn remove_nullability(mut schema: Value) -> Value {
    if let Some([value_type, _null_type]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = value_type.clone();
    }
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|_, value| !value.is_null());
    }
    schema
}
