# Four of Gitea's operations, for @ivotoby/openapi-mcp-server. That reads OpenAPI 3,
# and Gitea 1.25 describes itself in Swagger 2.
openapi: 3.0.3
info: {title: Gitea's issues, version: "1"}
paths:
  /repos/{owner}/{repo}/issues:
    get:
      operationId: list-issues
      summary: List a repository's issues, newest first
      parameters:
        - &owner {name: owner, in: path, required: true, schema: {type: string}}
        - &repo {name: repo, in: path, required: true, schema: {type: string}}
        - {name: state, in: query, schema: {type: string, enum: [open, closed, all]}}
        - {name: type, in: query, schema: {type: string, enum: [issues, pulls]}}
        - {name: since, in: query, description: Only those changed after this time, schema: {type: string, format: date-time}}
        - {name: page, in: query, schema: {type: integer}}
        - {name: limit, in: query, schema: {type: integer}}
      responses: {"200": {description: The issues}}
    post:
      operationId: create-issue
      summary: Create an issue
      parameters: [*owner, *repo]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [title]
              properties: {title: {type: string}, body: {type: string}}
      responses: {"201": {description: The issue}}
  /repos/{owner}/{repo}/issues/{index}/comments:
    get:
      operationId: list-comments
      summary: List an issue's comments
      parameters:
        - *owner
        - *repo
        - &index {name: index, in: path, required: true, description: The issue's number, schema: {type: integer}}
      responses: {"200": {description: The comments}}
    post:
      operationId: create-comment
      summary: Comment on an issue
      parameters: [*owner, *repo, *index]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [body]
              properties: {body: {type: string}}
      responses: {"201": {description: The comment}}
