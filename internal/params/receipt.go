package params

import (
	"encoding/json"
	"slices"

	"example.com/execlayer/internal/canon"
)

// ReceiptField is the argument with which a model confirms that a call is separate
// from an earlier one. It belongs to the layer: no tool, policy or identity sees it.
const ReceiptField = "execlayer_separate_from"

const receiptHelp = "Leave this out, unless a reply of this tool gave you a receipt and the user really wants another one as well. " +
	"Never use it to try again."

// takeReceipt removes the receipt from the arguments, and returns it if it is text.
func takeReceipt(args *canon.Value) (receipt string) {
	if m := args.Member(ReceiptField); m != nil {
		if m.Kind == canon.String {
			receipt = m.Text
		}
		args.Items = slices.DeleteFunc(args.Items, func(v canon.Value) bool { return v.Name == ReceiptField })
	}
	return receipt
}

// WithReceiptField returns an object's schema with ReceiptField as one more
// optional property. A schema that cannot be read is returned as it is.
func WithReceiptField(schema json.RawMessage) json.RawMessage {
	doc, err := canon.Parse(schema, argLimits())
	if err != nil || doc.Kind != canon.Object {
		return schema
	}
	if doc.Member("properties") == nil {
		doc.Items = append(doc.Items, canon.Value{Kind: canon.Object, Name: "properties"})
	}
	if p := doc.Member("properties"); p.Kind == canon.Object && p.Member(ReceiptField) == nil {
		p.Items = append(p.Items, canon.Value{Kind: canon.Object, Name: ReceiptField, Items: []canon.Value{
			{Kind: canon.String, Name: "type", Text: "string"},
			{Kind: canon.String, Name: "description", Text: receiptHelp},
		}})
	}
	return doc.Append(nil)
}
