package store

import (
	"reflect"
	"strings"
)

// detach copies the strings of a decoded line. The decoder's are parts of the line's whole text, which one label in a
// brief would keep in memory, and which Bytes does not count.
func detach(line any) { copyStrings(reflect.ValueOf(line)) }

func copyStrings(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if v.CanSet() {
			v.SetString(strings.Clone(v.String()))
		}
	case reflect.Pointer:
		copyStrings(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				copyStrings(field)
			}
		}
	case reflect.Slice:
		if element := v.Type().Elem().Kind(); element == reflect.String || element == reflect.Struct {
			for i := range v.Len() {
				copyStrings(v.Index(i))
			}
		}
	case reflect.Map:
		if labels, ok := v.Interface().(map[string]string); ok && labels != nil {
			copied := make(map[string]string, len(labels))
			for name, value := range labels {
				copied[strings.Clone(name)] = strings.Clone(value)
			}
			v.Set(reflect.ValueOf(copied))
		}
	}
}
