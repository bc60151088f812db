// The reference is made from the service's own OpenAPI description, so the two can't differ.
import { showCalls } from "./calls.js";
import { make, part } from "./dom.js";

// A JSON schema in a few words, as a list of texts and links.
function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return [make("a", { href: `#${name}` }, name)];
  }
  if (schema.anyOf) return schema.anyOf.filter(({ type }) => type !== "null").flatMap(typeOf);
  if (schema.prefixItems) return [`${schema.prefixItems.length} ${schema.prefixItems[0].type}s`];
  if (schema.items) return ["list of ", ...typeOf(schema.items)];
  if ("maximum" in schema) return [`${schema.type} from ${schema.minimum} to ${schema.maximum}`];
  return [schema.type];
}

function table(rows) {
  const lines = rows.map(([name, schema, meaning]) =>
    make(
      "tr",
      {},
      make("th", { scope: "row" }, make("code", {}, name)),
      make("td", {}, ...typeOf(schema)),
      make("td", {}, meaning),
    ),
  );
  return make("table", {}, ...lines);
}

function route(method, path, { operationId, description, parameters, requestBody, responses }) {
  const address = method === "get" ? make("a", { href: `.${path}` }, path) : path;
  const title = make("h2", {}, `${method.toUpperCase()} `, address);
  const section = make("section", { id: operationId }, title, make("p", {}, description));
  if (requestBody) {
    const kinds = Object.keys(requestBody.content).join(", ");
    const text = `${requestBody.description}. The content types are ${kinds}.`;
    section.append(make("h3", {}, "Body"), make("p", {}, text));
  }
  if (parameters) {
    const rows = parameters.map((one) => [one.name, one.schema, one.description]);
    section.append(make("h3", {}, "Query parameters"), table(rows));
  }
  const replies = Object.entries(responses).map(([status, reply]) => [
    status,
    Object.values(reply.content)[0].schema,
    reply.description,
  ]);
  section.append(make("h3", {}, "Replies"), table(replies));
  return section;
}

function shape(name, { description = "", properties }) {
  const rows = Object.entries(properties).map(([key, field]) => [key, field, field.description]);
  return make("section", { id: name }, make("h2", {}, name), make("p", {}, description), table(rows));
}

// The names of the shapes that a part of the description uses, each before those inside it.
function shapesIn(node, schemas) {
  const names = [...JSON.stringify(node).matchAll(/#\/components\/schemas\/([^"]+)/g)];
  return names.flatMap(([, name]) => [name, ...shapesIn(schemas[name], schemas)]);
}

showCalls();
const { paths, components: { schemas } } = await (await fetch("openapi.json")).json();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    part("reference").append(route(method, path, operation));
    for (const name of shapesIn(operation, schemas)) {
      if (!part(name)) part("reference").append(shape(name, schemas[name]));
    }
  }
}
part(location.hash.slice(1))?.scrollIntoView(); // It did not exist yet when the browser looked.
