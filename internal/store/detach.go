package store

import (
	"reflect"
	"strings"
)

// detach gives a decoded line its own copy of all that it refers to. A decoder's strings are parts of the line's whole text,
// which one label in a brief would keep in memory, and which Bytes does not count.
func detach(line any) {
	if v := reflect.ValueOf(line); v.Kind() == reflect.Pointer {
		copyWithin(v.Elem())
	}
}

// lasting returns a line that lasts, for one that the table may only have borrowed.
func lasting[T any](t *Table, line *T) *T {
	if t.borrows {
		line = new(*line)
		detach(line)
	}
	return line
}

func copyWithin(v reflect.Value) {
	if v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Pointer:
		copied := reflect.New(v.Type().Elem())
		copied.Elem().Set(v.Elem())
		copyWithin(copied.Elem())
		v.Set(copied)
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				copyWithin(field)
			}
		}
	case reflect.Slice:
		copied := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(copied, v)
		if element := v.Type().Elem().Kind(); element == reflect.String || element == reflect.Struct {
			for i := range v.Len() {
				copyWithin(copied.Index(i))
			}
		}
		v.Set(copied)
	case reflect.Map:
		if labels, ok := v.Interface().(map[string]string); ok {
			copied := make(map[string]string, len(labels))
			for name, value := range labels {
				copied[strings.Clone(name)] = strings.Clone(value)
			}
			v.Set(reflect.ValueOf(copied))
		}
	}
}
